// The derivative ops, and `stop_gradient`.

def Diff_Seeded {
  dag operands = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                      Variadic<AnyType>:$seeds, DenseI64ArrayAttr:$wrt, DenseI64ArrayAttr:$of);
}

def Diff_Budgeted {
  dag attributes = (ins OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$memory,
                        OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$shares,
                        UnitAttr:$soft);
}

def Diff_GradOp : Diff_CallOp<"grad"> {
  let summary = "The results of a function, then the gradient of the first";
  let description = [{
    The callee's first result is a floating-point scalar. One gradient follows the callee's results
    for each argument number in `wrt`.

    With `memory`, the tapes and checkpoints of the callee's loops take at most that many bytes.
    Derivative ops that share a budget each get a part of it, `memory` divided by `shares`. A `soft`
    budget that is too small is exceeded, and any other is an error.

    ```mlir
    %y, %dx = diff.grad @f(%x, %n) wrt [0] : (f64, index) -> (f64, f64)
    %z, %dz = diff.grad @f(%x, %n) wrt [0] {memory = 65536} : (f64, index) -> (f64, f64)
    ```
  }];
  let arguments = !con(
      (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs, DenseI64ArrayAttr:$wrt),
      Diff_Budgeted.attributes);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `wrt` $wrt attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def Diff_VjpOp : Diff_CallOp<"vjp", [AttrSizedOperandSegments]> {
  let summary = "The results of a function, then a vector-Jacobian product";
  let description = [{
    `seeds` holds a cotangent for each result number in `of`. One cotangent follows the callee's
    results for each argument number in `wrt`. It takes a budget as `diff.grad` does.

    ```mlir
    %y, %dx = diff.vjp @f(%x) wrt [0] of [0] seeds(%dy : f32) : (f64) -> (f32, f64)
    ```
  }];
  let arguments = !con(Diff_Seeded.operands, Diff_Budgeted.attributes);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `wrt` $wrt `of` $of (`seeds` `(` $seeds^ `:` type($seeds) `)`)?
    attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def Diff_JvpOp : Diff_CallOp<"jvp", [AttrSizedOperandSegments]> {
  let summary = "The results of a function, then a Jacobian-vector product";
  let description = [{
    `seeds` holds a tangent for each argument number in `wrt`. One tangent follows the callee's
    results for each result number in `of`.

    ```mlir
    %y, %dy = diff.jvp @f(%x) wrt [0] of [0] seeds(%dx : f64) : (f64) -> (f32, f32)
    ```
  }];
  let arguments = Diff_Seeded.operands;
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
