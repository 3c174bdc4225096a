// Stacks of the values that a backward loop needs.

def Diff_TapeType : TypeDef<Diff_Dialect, "Tape"> {
  let mnemonic = "tape";
  let summary = "A stack of values";
  let description = [{
    A tape holds scalars, or arrays whose dynamic extents may differ from entry to entry. It is
    linear: on any path a tape value is used at most once. A popped array may be read until the
    next push or trim.
  }];
  let parameters = (ins "::mlir::Type":$entryType);
  let assemblyFormat = "`<` $entryType `>`";
  let genVerifyDecl = 1;
}

def Diff_TapeOp : Diff_Op<"tape"> {
  let summary = "A new, empty tape";
  let description = [{
    It counts as an allocation, so that two tapes are never merged into one. A tape does not
    outlive the loop iteration that made it.

    ```mlir
    %t = diff.tape : !diff.tape<f64>
    ```
  }];
  let results = (outs Res<Diff_TapeType, "", [MemAlloc]>:$tape);
  let assemblyFormat = "attr-dict `:` qualified(type($tape))";
}

def Diff_PushOp : Diff_Op<"push", [NoMemoryEffect, AllTypesMatch<["tape", "pushed"]>]> {
  let summary = "A tape with one more entry";
  let description = [{
    The transpose of a push is a pop. A push with a condition does nothing where that is false,
    and has no transpose.

    ```mlir
    %t1 = diff.push %t0, %x : !diff.tape<f64>, f64
    %t2 = diff.push %t1, %x if %taping : !diff.tape<f64>, f64
    ```
  }];
  let arguments = (ins Diff_TapeType:$tape, Diff_Data:$entry, Optional<I1>:$condition);
  let results = (outs Diff_TapeType:$pushed);
  let assemblyFormat = [{
    $tape `,` $entry (`if` $condition^)? attr-dict `:` qualified(type($tape)) `,` type($entry)
  }];
  let hasVerifier = 1;
}

def Diff_PopOp : Diff_Op<"pop", [
    NoMemoryEffect, AllTypesMatch<["tape", "rest"]>,
    TypesMatchWith<"the entry has the tape's entry type", "tape", "entry",
                   "::llvm::cast<::loopgrad::diff::TapeType>($_self).getEntryType()">]> {
  let summary = "A tape without its last entry, and that entry";
  let description = [{
    Popping only moves a cursor. Popping an empty tape is a run-time error. The transpose of a pop
    is a push.

    ```mlir
    %t0, %x = diff.pop %t1 : !diff.tape<f64>
    ```
  }];
  let arguments = (ins Diff_TapeType:$tape);
  let results = (outs Diff_TapeType:$rest, Diff_Data:$entry);
  let assemblyFormat = "$tape attr-dict `:` qualified(type($tape))";
}

def Diff_TrimOp : Diff_EffectOp<"trim", [AllTypesMatch<["tape", "trimmed"]>]> {
  let summary = "The same tape, after freeing its unused memory";
  let description = [{
    An array that was popped earlier may no longer be read.

    ```mlir
    %t1 = diff.trim %t0 : !diff.tape<f64>
    ```
  }];
  let arguments = (ins Diff_TapeType:$tape);
  let results = (outs Diff_TapeType:$trimmed);
  let assemblyFormat = "$tape attr-dict `:` qualified(type($tape))";
}
