// The ops that the host runs. Each calls a method of python/loopgrad/runtime/device/call.py.

def Device_HostOnly : NativeOpTrait<"HostOnly"> {
  let cppNamespace = "::loopgrad::device";
}

// They all change the state of the runtime, so they keep their order.
class Device_HostOp<string mnemonic, list<Trait> traits = []>
    : Device_Op<mnemonic, traits # [Device_HostOnly, MemoryEffects<[MemRead, MemWrite]>]>;

def Device_Natural : ConfinedAttr<I64Attr, [IntNonNegative]>;

//===--- Memory ---===//

def Device_AllocateOp : Device_HostOp<"allocate"> {
  let summary = "Allocate memory on the device";
  let description = [{
    The size in bytes is the product of the `factors`, of which there is at least one. The runtime
    multiplies them, so that a size which overflows is reported as out of memory.

    ```mlir
    %address = device.allocate %itemsize, %rows, %columns
    ```
  }];
  let arguments = (ins Variadic<Index>:$factors);
  let results = (outs Index:$address);
  let assemblyFormat = "$factors attr-dict";
  let hasVerifier = 1;
}

def Device_ReleaseOp : Device_HostOp<"release"> {
  let summary = "Give back what `device.allocate` gave";
  let description = [{
    Every task that uses the memory must have been launched already.

    ```mlir
    device.release %address
    ```
  }];
  let arguments = (ins Index:$address);
  let assemblyFormat = "$address attr-dict";
}

def Device_AreaOp : Device_HostOp<"area"> {
  let summary = "The address of an area that the program keeps from call to call";
  let description = [{
    The module's `device.layout` has the size of each area.

    | Area | Holds |
    |---|---|
    | `cells` | The status of the checks, then the scalar slots that pass values between tasks |
    | `stack` | Small arrays, at fixed places |
    | `constants` | Constant arrays |
    | `counters` | A profile's counters inside resident loops |

    ```mlir
    %address = device.area stack
    ```
  }];
  let arguments = (ins Device_AreaAttr:$area);
  let results = (outs Index:$address);
  let assemblyFormat = "custom<Keyword>($area) attr-dict";
}

def Device_TapeOp : Device_HostOp<"tape"> {
  let summary = "Where a tape's memory starts and ends";
  let description = [{
    `number` counts the tapes of the module's `device.layout`. If the tape fills up, the call is
    made again with more room.

    ```mlir
    %start, %end = device.tape 0
    ```
  }];
  let arguments = (ins Device_Natural:$number);
  let results = (outs Index:$start, Index:$end);
  let assemblyFormat = "$number attr-dict";
}

//===--- Tasks and their results ---===//

def Device_LaunchOp : Device_HostOp<"launch", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Start a task on the device, without waiting for it";
  let description = [{
    Tasks run in the order of their launches. One is either a single kernel, whose `tiles` are
    shared among blocks or cores, or any code that one block or core runs.

    `task` names a function that is marked `device.task`, or the `gpu.func` or `npu.program` that
    was made from one. It has an `i64` argument for each of the `words`.

    ```mlir
    device.launch @task0 tiles %n (%slots, %address)
    ```
  }];
  let arguments = (ins SymbolRefAttr:$task, Index:$tiles, Variadic<I64>:$words);
  let assemblyFormat = "$task `tiles` $tiles `(` $words `)` attr-dict";
}

def Device_FetchOp : Device_HostOp<"fetch"> {
  let summary = "Wait for the device, and read some scalar slots";
  let description = [{
    There is one result for each of the `offsets`, which count bytes in the area `cells` and are
    multiples of 8. If a check has failed on the device, the call ends with its error.

    ```mlir
    %first, %second = device.fetch [64, 72]
    device.fetch []
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$offsets);
  let results = (outs Variadic<I64>:$words);
  let assemblyFormat = "$offsets custom<WordTypes>(ref($offsets), type($words)) attr-dict";
  let hasVerifier = 1;
}

def Device_FailOp : Device_HostOp<"fail"> {
  let summary = "End the call with a numbered error";
  let description = [{
    The number and the notes are as for `device.check`. If a check has failed on the device
    before, the call ends with that one's error.

    ```mlir
    device.fail 3 notes(%iteration)
    ```
  }];
  let arguments = (ins I64Attr:$number, Variadic<Index>:$notes);
  let assemblyFormat = "$number (`notes` `(` $notes^ `)`)? attr-dict";
}

def Device_ForeignOp : Device_HostOp<"foreign"> {
  let summary = "`diff.foreign`, lowered";
  let description = [{
    It waits for the device, downloads the arrays, makes the call, and uploads the outs. `number` is
    that of the check which describes the call. An array is an address and then all its extents.

    ```mlir
    %info = device.foreign 4 (%address, %n, %x) : (index, index, f64) -> i32
    ```
  }];
  let arguments = (ins Device_Natural:$number,
                       Variadic<AnyTypeOf<[AnyFloat, AnySignlessIntegerOrIndex]>>:$frame);
  let results = (outs Variadic<AnyTypeOf<[AnyFloat, AnySignlessIntegerOrIndex]>>:$scalars);
  let assemblyFormat = "$number `(` $frame `)` attr-dict `:` functional-type($frame, $scalars)";
}

//===--- Profiles ---===//

def Device_ClockOp : Device_HostOp<"clock"> {
  let summary = "The device's time in nanoseconds, after the tasks that were launched";
  let description = [{
    ```mlir
    %now = device.clock
    ```
  }];
  let results = (outs Index:$time);
  let assemblyFormat = "attr-dict";
}

def Device_CountOp : Device_HostOp<"count"> {
  let summary = "Add to a counter of a profile";
  let description = [{
    Counters and checks are numbered together, in the module's `device.layout`.

    ```mlir
    device.count 2, %amount
    ```
  }];
  let arguments = (ins Device_Natural:$counter, Index:$amount);
  let assemblyFormat = "$counter `,` $amount attr-dict";
}

//===--- Budgets ---===//

def Device_BudgetOp : Device_HostOp<"budget"> {
  let summary = "Open a budget, and give its handle";
  let description = [{
    This is `diff.budget`, lowered. `check` numbers the error for a budget that is too small. With
    `alone`, no other budget is opened in the call, so that error can be raised at once.

    ```mlir
    %b = device.budget {check = 0, memory = 65536, shares = 1, segment = 4096,
                        parents = array<i64: -1, 0>}
    ```
  }];
  let arguments = (ins Device_Natural:$check, Device_Natural:$memory,
                       ConfinedAttr<I64Attr, [IntPositive]>:$shares, UnitAttr:$soft,
                       ConfinedAttr<I64Attr, [IntPositive]>:$segment, UnitAttr:$alone,
                       DenseI64ArrayAttr:$parents);
  let results = (outs Index:$budget);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

class Device_LoopEventOp<string mnemonic, dag numbers> : Device_HostOp<"budget." # mnemonic> {
  let arguments = !con((ins Index:$budget, Device_Natural:$loop), numbers);
  let results = (outs I1:$answer);
}

def Device_EnterOp : Device_LoopEventOp<"enter", (ins Index:$trips, Index:$fixed, Index:$state)> {
  let summary = "`diff.enter`, lowered";
  let description = [{
    ```mlir
    %saves = device.budget.enter %b loop 0 (%trips, %fixed, %state)
    ```
  }];
  let assemblyFormat = "$budget `loop` $loop `(` $trips `,` $fixed `,` $state `)` attr-dict";
}

def Device_NextTaskOp : Device_HostOp<"budget.task"> {
  let summary = "`diff.task`, lowered";
  let description = [{
    ```mlir
    %save, %first, %last, %taping = device.budget.task %b
    ```
  }];
  let arguments = (ins Index:$budget);
  let results = (outs I1:$save, Index:$first, Index:$last, I1:$taping);
  let assemblyFormat = "$budget attr-dict";
}

def Device_ReportOp : Device_LoopEventOp<"report", (ins Index:$reached, I1:$running, Index:$bytes,
                                                        Index:$most, Index:$state)> {
  let summary = "`diff.report`, lowered";
  let description = [{
    ```mlir
    %more = device.budget.report %b loop 0 (%reached, %running, %bytes, %most, %state)
    ```
  }];
  let assemblyFormat = [{
    $budget `loop` $loop `(` $reached `,` $running `,` $bytes `,` $most `,` $state `)` attr-dict
  }];
}

def Device_RewindOp : Device_LoopEventOp<"rewind", (ins)> {
  let summary = "`diff.rewind`, lowered";
  let description = [{
    ```mlir
    %replays = device.budget.rewind %b loop 0
    ```
  }];
  let assemblyFormat = "$budget `loop` $loop attr-dict";
}

def Device_SaveOp : Device_HostOp<"budget.save"> {
  let summary = "Add device memory to the checkpoint that is being taken";
  let description = [{
    The program then copies a float or an array to the address.

    ```mlir
    %address = device.budget.save %b, %bytes
    ```
  }];
  let arguments = (ins Index:$budget, Index:$bytes);
  let results = (outs Index:$address);
  let assemblyFormat = "$budget `,` $bytes attr-dict";
}

def Device_SaveIntegerOp : Device_HostOp<"budget.save_integer"> {
  let summary = "Add an integer to the checkpoint that is being taken";
  let description = [{
    It stays on the host.

    ```mlir
    device.budget.save_integer %b, %n : i32
    ```
  }];
  let arguments = (ins Index:$budget, AnySignlessIntegerOrIndex:$value);
  let assemblyFormat = "$budget `,` $value attr-dict `:` type($value)";
}

def Device_RestoreOp : Device_HostOp<"budget.restore"> {
  let summary = "The checkpoint's next address or integer, in the order of saving";
  let description = [{
    ```mlir
    %address = device.budget.restore %b : index
    ```
  }];
  let arguments = (ins Index:$budget);
  let results = (outs AnySignlessIntegerOrIndex:$value);
  let assemblyFormat = "$budget attr-dict `:` type($value)";
}
