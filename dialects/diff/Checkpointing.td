// Running forward code again, in place of storing its values. The schedule is in
// lib/Runtime/Budget.h.

def Diff_CheckpointOp : Diff_CallOp<"checkpoint"> {
  let summary = "A call whose intermediate values reverse mode recomputes";
  let description = [{
    The inputs and the results have the callee's types. Only the inputs are stored for the
    backward pass.

    ```mlir
    %y = diff.checkpoint @layer(%x, %w) : (tensor<8xf32>, tensor<8x8xf32>) -> tensor<8xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)";
}

def Diff_InvokeOp : Diff_CallOp<"invoke"> {
  let summary = "A call that is never inlined";
  let description = [{
    All calls run the same machine code, so they give the same bits, whatever fusion and plans make
    of the callee. The callee may write to the buffers of its first `owned` arguments, a number
    that must be the same in all calls. The op has no derivative.

    ```mlir
    %x1 = diff.invoke @steps(%x0, %n) owned 1 : (tensor<512xf64>, index) -> tensor<512xf64>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$owned);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `owned` $owned attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def Diff_BudgetType : TypeDef<Diff_Dialect, "Budget"> {
  let mnemonic = "budget";
  let summary = "The checkpoints of one gradient's loops, and their schedule";
}

def Diff_BudgetOp : Diff_EffectOp<"budget"> {
  let summary = "A new budget, for a tree of loops";
  let description = [{
    Loop number `k` is directly inside loop `parents[k]`, which is less than `k`, or -1 for none.
    `segment` is how many bytes of tape suit the cache, and `lines` has each loop's location. The
    other attributes are `diff.grad`'s.

    Each loop runs as a *sweep*: `diff.enter`, then tasks until `diff.report` says no more. Its
    backward loop repeats `diff.rewind`, a sweep from the restored state that ends by taping some
    steps, and the transpose of those steps.

    ```mlir
    %b = diff.budget {memory = 65536, shares = 1, segment = 4096, parents = array<i64: -1, 0>}
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$memory,
                       ConfinedAttr<I64Attr, [IntPositive]>:$shares, UnitAttr:$soft,
                       ConfinedAttr<I64Attr, [IntPositive]>:$segment, DenseI64ArrayAttr:$parents,
                       OptionalAttr<TypedArrayAttrBase<LocationAttr, "locations">>:$lines);
  let results = (outs Diff_BudgetType:$budget);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 1;
}

class Diff_LoopEventOp<string mnemonic, dag numbers> : Diff_EffectOp<mnemonic> {
  let arguments = !con((ins Diff_BudgetType:$budget,
                            ConfinedAttr<I64Attr, [IntNonNegative]>:$loop), numbers);
  let results = (outs I1:$answer);
}

def Diff_EnterOp : Diff_LoopEventOp<"enter", (ins Index:$trips, Index:$fixed, Index:$state)> {
  let summary = "Start a loop, and say whether it takes checkpoints";
  let description = [{
    `trips` is -1 if it is not known. `state` is the bytes of a checkpoint. `fixed` is the bytes of
    the loop's other inputs, which must be saved next if the answer is true.

    ```mlir
    %saves = diff.enter %b loop 0 (%trips, %fixed, %state)
    ```
  }];
  let assemblyFormat = "$budget `loop` $loop `(` $trips `,` $fixed `,` $state `)` attr-dict";
}

def Diff_TaskOp : Diff_Op<"task", [MemoryEffects<[MemRead]>]> {
  let summary = "What the current sweep does next";
  let description = [{
    It saves its state if `save` holds, and then runs the steps from `first` up to `last`.

    ```mlir
    %save, %first, %last, %taping = diff.task %b
    ```
  }];
  let arguments = (ins Diff_BudgetType:$budget);
  let results = (outs I1:$save, Index:$first, Index:$last, I1:$taping);
  let assemblyFormat = "$budget attr-dict";
}

def Diff_ReportOp : Diff_LoopEventOp<"report", (ins Index:$reached, I1:$running, Index:$bytes,
                                                    Index:$most, Index:$state)> {
  let summary = "End a task, and say whether another follows";
  let description = [{
    The loop has `reached` a step, and is `running` unless its test has failed. The steps pushed
    `bytes` on their own tapes, or would have. `most` and `state` are the largest such count of one
    step, and the largest state.

    ```mlir
    %more = diff.report %b loop 0 (%reached, %running, %bytes, %most, %state)
    ```
  }];
  let assemblyFormat = [{
    $budget `loop` $loop `(` $reached `,` $running `,` $bytes `,` $most `,` $state `)` attr-dict
  }];
}

def Diff_RewindOp : Diff_LoopEventOp<"rewind", (ins)> {
  let summary = "Go back to a loop's last checkpoint, and say whether it has one";
  let description = [{
    If it has none, all its steps are on the tapes. Otherwise its fixed inputs and its state must
    be restored next.

    ```mlir
    %replays = diff.rewind %b loop 0
    ```
  }];
  let assemblyFormat = "$budget `loop` $loop attr-dict";
}

def Diff_SaveOp : Diff_EffectOp<"save"> {
  let summary = "Copy a value into the checkpoint that is being taken";
  let description = [{
    It takes the value's bytes rounded up to a multiple of 8, and 8 for each dynamic extent.

    ```mlir
    diff.save %b, %x : tensor<512xf64>
    ```
  }];
  let arguments = (ins Diff_BudgetType:$budget, Diff_Data:$value);
  let assemblyFormat = "$budget `,` $value attr-dict `:` type($value)";
}

def Diff_RestoreOp : Diff_EffectOp<"restore"> {
  let summary = "The next value of the checkpoint, in the order of saving";
  let description = [{
    It must have the type that was saved.

    ```mlir
    %x = diff.restore %b : tensor<512xf64>
    ```
  }];
  let arguments = (ins Diff_BudgetType:$budget);
  let results = (outs Diff_Data:$value);
  let assemblyFormat = "$budget attr-dict `:` type($value)";
}
