// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: diff.fft %{{.*}}, %{{.*}} axis 1 : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x5xf32>
func.func @to_real(%re: tensor<?x3xf32>, %im: tensor<?x3xf32>) -> tensor<?x5xf32> {
  %x = diff.fft %re, %im axis 1 : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x5xf32>
  return %x : tensor<?x5xf32>
}

// -----

func.func @real_to_real(%x: tensor<4xf64>) {
  // expected-error @+1 {{must have two inputs and two results, or one fewer of either}}
  %y = diff.fft %x axis 0 : (tensor<4xf64>) -> tensor<4xf64>
  return
}

// -----

func.func @dynamic_length(%x: tensor<?xf64>) {
  // expected-error @+1 {{must have an axis whose length is static and positive}}
  %y:2 = diff.fft %x axis 0 : (tensor<?xf64>) -> (tensor<?xf64>, tensor<?xf64>)
  return
}

// -----

func.func @whole_spectrum(%x: tensor<4xf64>) {
  // expected-error @+1 {{to parts of type 'tensor<3xf64>'}}
  %y:2 = diff.fft %x axis 0 : (tensor<4xf64>) -> (tensor<4xf64>, tensor<4xf64>)
  return
}
