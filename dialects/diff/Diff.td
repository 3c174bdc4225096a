#ifndef LOOPGRAD_DIFF_TD
#define LOOPGRAD_DIFF_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Diff_Dialect : Dialect {
  let name = "diff";
  let cppNamespace = "::loopgrad::diff";
  let summary = "Derivative requests and tapes";
  let description = [{
    A request names a function and passes every value that it uses as an operand.
    `--differentiate` expands requests from the innermost outwards, into `scf`, `linalg`,
    `tensor`, `arith`, `math` and the tape ops below, so it applies to its own output.
  }];
  let useDefaultTypePrinterParser = 1;
}

def Diff_TapeType : TypeDef<Diff_Dialect, "Tape"> {
  let mnemonic = "tape";
  let summary = "A stack of values";
  let description = [{
    A tape holds scalars, or arrays whose dynamic extents may differ from entry to entry. It is
    linear: on any path a tape value is used at most once. All pushes come before the first pop.
  }];
  let parameters = (ins "::mlir::Type":$entryType);
  let assemblyFormat = "`<` $entryType `>`";
  let genVerifyDecl = 1;
}

class Diff_Op<string mnemonic, list<Trait> traits = []> : Op<Diff_Dialect, mnemonic, traits>;

class Diff_Request<string mnemonic, list<Trait> traits = []>
    : Diff_Op<mnemonic, traits # [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let results = (outs Variadic<AnyType>:$outputs);
}

def Diff_GradOp : Diff_Request<"grad"> {
  let summary = "The results of a function, then the gradient of the first";
  let description = [{
    The callee's first result is a floating-point scalar. One gradient follows the callee's results
    for each argument number in `wrt`.

    ```mlir
    %y, %dx = diff.grad @f(%x, %n) wrt [0] : (f64, index) -> (f64, f64)
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs, DenseI64ArrayAttr:$wrt);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `wrt` $wrt attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def Diff_VjpOp : Diff_Request<"vjp", [AttrSizedOperandSegments]> {
  let summary = "The results of a function, then a vector-Jacobian product";
  let description = [{
    `seeds` holds a cotangent for each result number in `of`. One cotangent follows the callee's
    results for each argument number in `wrt`.

    ```mlir
    %y, %dx = diff.vjp @f(%x) wrt [0] of [0] seeds(%dy : f32) : (f64) -> (f32, f64)
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       Variadic<AnyType>:$seeds, DenseI64ArrayAttr:$wrt, DenseI64ArrayAttr:$of);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `wrt` $wrt `of` $of (`seeds` `(` $seeds^ `:` type($seeds) `)`)?
    attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def Diff_JvpOp : Diff_Request<"jvp", [AttrSizedOperandSegments]> {
  let summary = "The results of a function, then a Jacobian-vector product";
  let description = [{
    `seeds` holds a tangent for each argument number in `wrt`. One tangent follows the callee's
    results for each result number in `of`.

    ```mlir
    %y, %dy = diff.jvp @f(%x) wrt [0] of [0] seeds(%dx : f64) : (f64) -> (f32, f32)
    ```
  }];
  let arguments = Diff_VjpOp.arguments;
  let assemblyFormat = Diff_VjpOp.assemblyFormat;
}

def Diff_StopGradientOp : Diff_Op<"stop_gradient", [Pure, AllTypesMatch<["input", "output"]>]> {
  let summary = "The identity, with a zero derivative at every order";
  let description = [{
    ```mlir
    %y = diff.stop_gradient %x : tensor<3xf64>
    ```
  }];
  let arguments = (ins AnyType:$input);
  let results = (outs AnyType:$output);
  let assemblyFormat = "$input attr-dict `:` type($input)";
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
    The transpose of a push is a pop.

    ```mlir
    %t1 = diff.push %t0, %x : !diff.tape<f64>, f64
    ```
  }];
  let arguments = (ins Diff_TapeType:$tape, AnyType:$entry);
  let results = (outs Diff_TapeType:$pushed);
  let assemblyFormat = "$tape `,` $entry attr-dict `:` qualified(type($tape)) `,` type($entry)";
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
  let results = (outs Diff_TapeType:$rest, AnyType:$entry);
  let assemblyFormat = "$tape attr-dict `:` qualified(type($tape))";
}

#endif
