// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics | loopgrad-opt --split-input-file | FileCheck %s

func.func private @same(%x: f64) -> f64 {
  return %x : f64
}
// CHECK-LABEL: func @protocol
func.func @protocol(%x: f64, %n: index, %t: !diff.tape<f64>) {
  // CHECK: diff.grad @same(%{{.*}}) wrt [0] {memory = 64 : i64, shares = 2 : i64, soft}
  %g:2 = diff.grad @same(%x) wrt [0] {memory = 64, shares = 2, soft} : (f64) -> (f64, f64)
  // CHECK: diff.checkpoint @same(%{{.*}}) : (f64) -> f64
  %y = diff.checkpoint @same(%x) : (f64) -> f64
  // CHECK: diff.invoke @same(%{{.*}}) owned 1 : (f64) -> f64
  %z = diff.invoke @same(%x) owned 1 : (f64) -> f64
  // CHECK: %[[B:.*]] = diff.budget {memory = 64 : i64, parents = array<i64: -1, 0>
  %b = diff.budget {memory = 64, shares = 1, segment = 8, parents = array<i64: -1, 0>}
  // CHECK: diff.enter %[[B]] loop 1(
  %saves = diff.enter %b loop 1 (%n, %n, %n)
  // CHECK: diff.task %[[B]]
  %save, %first, %last, %taping = diff.task %b
  // CHECK: diff.save %[[B]], %{{.*}} : f64
  diff.save %b, %x : f64
  // CHECK: diff.report %[[B]] loop 1(
  %more = diff.report %b loop 1 (%n, %save, %n, %n, %n)
  // CHECK: diff.rewind %[[B]] loop 1
  %replays = diff.rewind %b loop 1
  // CHECK: diff.restore %[[B]] : tensor<?xf32>
  %state = diff.restore %b : tensor<?xf32>
  // CHECK: diff.push %{{.*}}, %{{.*}} if %{{.*}} : !diff.tape<f64>, f64
  %t1 = diff.push %t, %x if %taping : !diff.tape<f64>, f64
  // CHECK: diff.trim
  %t2 = diff.trim %t1 : !diff.tape<f64>
  return
}

// -----

func.func @parent() {
  // expected-error @below {{loop 1 has the parent 1}}
  %b = diff.budget {memory = 64, shares = 1, segment = 8, parents = array<i64: -1, 1>}
  return
}

// -----

func.func @mismatch(%x: f32) {
  // expected-error @below {{@mismatch has the type '(f32) -> ()', but must have '(f32) -> f32'}}
  %y = diff.checkpoint @mismatch(%x) : (f32) -> f32
  return
}

// -----

func.func @greedy(%x: f32) {
  // expected-error @below {{owns more arguments than it has}}
  diff.invoke @greedy(%x) owned 2 : (f32) -> ()
  return
}

// -----

func.func @negative(%x: f32) -> f32 {
  // expected-error @below {{attribute 'memory' failed to satisfy constraint}}
  %y, %dx = diff.grad @negative(%x) wrt [0] {memory = -1} : (f32) -> (f32, f32)
  return %y : f32
}
