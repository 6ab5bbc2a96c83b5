// ResNet-18, whose members have the names of the published weights.
#pragma once

#include <brim/brim.h>

namespace brim::examples {

inline nn::Conv2d convolution(int64_t inputs, int64_t outputs, int64_t kernel, int64_t stride) {
  return nn::Conv2d(inputs, outputs, kernel, {.stride = stride, .padding = kernel / 2, .bias = false});
}

struct Block : nn::Module {
  Block(int64_t inputs, int64_t outputs)
      : conv1(add_module("conv1", convolution(inputs, outputs, 3, outputs / inputs))),
        bn1(add_module("bn1", nn::BatchNorm2d(outputs))),
        conv2(add_module("conv2", convolution(outputs, outputs, 3, 1))),
        bn2(add_module("bn2", nn::BatchNorm2d(outputs))),
        downsample(add_module("downsample", inputs == outputs ? nn::Sequential()
                                                              : nn::Sequential{convolution(inputs, outputs, 1, 2),
                                                                               nn::BatchNorm2d(outputs)})) {}

  Tensor forward(const Tensor& x) const override { return relu(bn2(conv2(relu(bn1(conv1(x))))) + downsample(x)); }

  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::Conv2d conv2;
  nn::BatchNorm2d bn2;
  nn::Sequential downsample;
};

struct ResNet18 : nn::Module {
  nn::Conv2d conv1 = add_module("conv1", convolution(3, 64, 7, 2));
  nn::BatchNorm2d bn1 = add_module("bn1", nn::BatchNorm2d(64));
  nn::Sequential layer1 = add_module("layer1", nn::Sequential{Block(64, 64), Block(64, 64)});
  nn::Sequential layer2 = add_module("layer2", nn::Sequential{Block(64, 128), Block(128, 128)});
  nn::Sequential layer3 = add_module("layer3", nn::Sequential{Block(128, 256), Block(256, 256)});
  nn::Sequential layer4 = add_module("layer4", nn::Sequential{Block(256, 512), Block(512, 512)});
  nn::Linear fc = add_module("fc", nn::Linear(512, 1000));

  Tensor forward(const Tensor& x) const override {
    const Tensor stem = nn::max_pool2d(relu(bn1(conv1(x))), 3, {.stride = 2, .padding = 1});
    return fc(layer4(layer3(layer2(layer1(stem)))).mean({2, 3}));
  }
};

/// From (..., 3, height, width) of 0 to 255, to what nets that were trained on ImageNet take.
inline Tensor standardized(const Tensor& photos) {
  return (photos / 255 - tensor({0.485, 0.456, 0.406}).reshape({3, 1, 1})) /
         tensor({0.229, 0.224, 0.225}).reshape({3, 1, 1});
}

}  // namespace brim::examples
