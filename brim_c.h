/* Serves a .brim or an ONNX model from C, or from any language that can call C. See docs/serving.md. */
#ifndef BRIM_C_H
#define BRIM_C_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  BRIM_BOOL,
  BRIM_INT8,
  BRIM_INT16,
  BRIM_INT32,
  BRIM_INT64,
  BRIM_UINT8,
  BRIM_UINT16,
  BRIM_UINT32,
  BRIM_UINT64,
  BRIM_FLOAT16,
  BRIM_BFLOAT16,
  BRIM_FLOAT32,
  BRIM_FLOAT64,
  BRIM_COMPLEX64,
  BRIM_COMPLEX128
};

/* Elements in row-major order, with no gaps. */
typedef struct {
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  const void* data;
  size_t bytes;
} brim_tensor;

typedef struct brim_model brim_model;
typedef struct brim_results brim_results;

/* A function that fails returns null, or -1. This then says why, until the next failure on the same thread. */
const char* brim_last_error(void);

brim_model* brim_load(const char* path);
/* From a file's content, which it copies. */
brim_model* brim_load_memory(const void* content, size_t bytes);
void brim_free_model(brim_model* model);
/* Adds the operators of a shared library. Returns 0 on success. */
int brim_load_plugin(const char* path);

/* What these return lasts as long as the model. */
size_t brim_input_count(const brim_model* model);
const char* brim_input_name(const brim_model* model, size_t index);
/* It has no data. A free size, or an unknown rank, is -1. A .brim file gives the sizes of its example. */
const brim_tensor* brim_input(const brim_model* model, size_t index);
size_t brim_output_count(const brim_model* model);
const char* brim_output_name(const brim_model* model, size_t index);

/* Reads the inputs where they lie, on up to `threads` threads, or with 0 on all. Any number of threads may call it at
   once. The results share nothing with the inputs. */
brim_results* brim_run(const brim_model* model, const brim_tensor* inputs, size_t count, int threads);
/* It lasts as long as the results. */
const brim_tensor* brim_result(const brim_results* results, size_t index);
void brim_free_results(brim_results* results);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
