// RUN: loopgrad-opt %s --split-input-file --verify-diagnostics

func.func @f(%address: index) {
  // expected-error @+1 {{an operand for each dynamic stride}}
  %a = device.view %address alignment 4 : memref<4x8xf32, strided<[?, 1]>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs at least one factor}}
  %address = "device.allocate"() : () -> index
  return
}

// -----

func.func @f(%x: f32) {
  // expected-error @+1 {{must be index, but got 'f32'}}
  "device.release"(%x) : (f32) -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{for an area of the device's memory, got: heap}}
  %address = device.area heap
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{whose value is non-negative}}
  %start, %end = device.tape -1
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{@nowhere is not a task with a body}}
  device.launch @nowhere tiles %n ()
  return
}

// -----

func.func @f(%n: index) {
  // expected-error @+1 {{@f is not a task with a body}}
  device.launch @f tiles %n ()
  return
}

// -----

func.func private @task(%word: i64) attributes {device.task = #device.task_kind<grid>} {
  return
}

func.func @f(%n: index) {
  // expected-error @+1 {{passes 0 words, but @task takes 1}}
  device.launch @task tiles %n ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{reads at 12, which is not the offset of a word}}
  %word = device.fetch [12]
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs one result for each offset}}
  %word = "device.fetch"() {offsets = array<i64>} : () -> i64
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{loop 0 has the parent 0}}
  %b = device.budget {check = 0, memory = 8, shares = 1, segment = 8, parents = array<i64: 0>}
  return
}

// -----

func.func @f(%b: index, %x: f32) {
  // expected-error @+1 {{must be signless integer or index}}
  device.budget.save_integer %b, %x : f32
  return
}

// -----

func.func @f(%b: index) {
  // expected-error @+1 {{must be signless integer or index}}
  %x = device.budget.restore %b : f32
  return
}

// -----

func.func private @task() attributes {device.task = #device.task_kind<single>} {
  // expected-error @+1 {{runs on the host, so it cannot be inside a task}}
  %now = device.clock
  return
}

// -----

// expected-error @+1 {{needs a #device.task_kind as its device.task}}
func.func private @task() attributes {device.task = "grid"} {
  return
}
