/* Serves a model of one float32 input on several threads, each with a buffer of its own.
   It reads samples from standard input as raw floats, and prints the position of each one's highest score. */
#include <brim/brim_c.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { thread_count = 4, max_axes = 8 };

static brim_model* model;
static int64_t shape[max_axes];
static brim_tensor sample;
static pthread_mutex_t input_lock = PTHREAD_MUTEX_INITIALIZER;
static long samples_read;

static void stop(const char* why) {
  fprintf(stderr, "serve: %s\n", why);
  _Exit(1);
}

/* Returns the sample's number, or -1 at the end. */
static long read_sample(float* buffer) {
  pthread_mutex_lock(&input_lock);
  const size_t bytes = fread(buffer, 1, sample.bytes, stdin);
  if (bytes > 0 && bytes < sample.bytes) stop("the last sample is cut off");
  const long number = bytes > 0 ? samples_read++ : -1;
  pthread_mutex_unlock(&input_lock);
  return number;
}

static void* serve(void* unused) {
  float* buffer = malloc(sample.bytes);
  if (buffer == NULL) stop("out of memory");
  brim_tensor input = sample;
  input.data = buffer;
  for (long number = read_sample(buffer); number >= 0; number = read_sample(buffer)) {
    brim_results* results = brim_run(model, &input, 1, 1);
    if (results == NULL) stop(brim_last_error());
    const brim_tensor* output = brim_result(results, 0);
    if (output->dtype != BRIM_FLOAT32) stop("the scores are not float32");
    const float* scores = output->data;
    size_t best = 0;
    for (size_t i = 1; i < output->bytes / sizeof(float); ++i) best = scores[i] > scores[best] ? i : best;
    printf("%ld %zu\n", number, best);
    brim_free_results(results);
  }
  free(buffer);
  return unused;
}

int main(int argc, char** argv) {
  if (argc != 2) stop("usage: serve MODEL < SAMPLES");
  model = brim_load(argv[1]);
  const brim_tensor* declared = model == NULL ? NULL : brim_input(model, 0);
  if (declared == NULL) stop(brim_last_error());
  if (declared->rank < 1 || declared->rank > max_axes) stop("the input must have 1 to 8 axes");

  sample = (brim_tensor){.dtype = BRIM_FLOAT32, .rank = declared->rank, .shape = shape, .bytes = sizeof(float)};
  for (int axis = 0; axis < sample.rank; ++axis) {
    shape[axis] = axis == 0 ? 1 : declared->shape[axis];
    if (shape[axis] < 1) stop("only the batch size may be free");
    sample.bytes *= shape[axis];
  }

  pthread_t threads[thread_count];
  for (int i = 0; i < thread_count; ++i) {
    if (pthread_create(&threads[i], NULL, serve, NULL) != 0) stop("cannot start a thread");
  }
  for (int i = 0; i < thread_count; ++i) pthread_join(threads[i], NULL);
  brim_free_model(model);
  return 0;
}
