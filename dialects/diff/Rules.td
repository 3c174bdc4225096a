// Calls whose derivatives the user gives.

def Diff_CustomJvpOp : Diff_CallOp<"custom_jvp"> {
  let summary = "A call whose tangents come from a rule";
  let description = [{
    The rule takes a tangent for each operand number in `wrt`, then the operands. It gives the
    callee's results, then a tangent for each floating-point one. A derivative runs the rule in
    place of the callee, and reverse mode transposes the part that depends on the tangents. The
    rule may contain this op again, which higher orders then meet.

    It is an error to differentiate the op by another operand that moves the callee's results, or
    to differentiate an op with no rule. `refusal` is then the message.

    ```mlir
    %y = diff.custom_jvp @softplus(%x) wrt [0] rule @softplus_jvp : (f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       DenseI64ArrayAttr:$wrt, OptionalAttr<FlatSymbolRefAttr>:$rule,
                       OptionalAttr<StrAttr>:$refusal);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `wrt` $wrt (`rule` $rule^)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
}

def Diff_Tangents : Loopgrad_Enum<Diff_Dialect, "Tangents", "a source of tangents",
                                  [["Callee", "callee"], ["Pullback", "pullback"]]>;
def Diff_TangentsAttr : Loopgrad_EnumAttr<Diff_Dialect, Diff_Tangents, "tangents">;

def Diff_CustomVjpOp : Diff_CallOp<"custom_vjp"> {
  let summary = "A call whose cotangents come from a rule";
  let description = [{
    Reverse mode runs `rule` in place of the callee. It takes the operands, and gives the callee's
    results, then any residuals. `pullback` takes a cotangent for each floating-point result, then
    the residuals, and gives a cotangent for each operand number in `wrt`. The operands in `zero`
    get none. Other operands, and an op with no rule, are as for `diff.custom_jvp`.

    Forward mode is an error, unless `tangents` says where they come from: `callee` to
    differentiate the callee, or `pullback` to transpose the pullback.

    ```mlir
    %y = diff.custom_vjp @solve(%a, %b) wrt [1] rule @solve_fwd, @solve_bwd {zero = array<i64: 0>}
        : (f64, f64) -> f64
    %z = diff.custom_vjp @f(%x) wrt [0] rule @f_fwd, @f_bwd {tangents = #diff.tangents<callee>}
        : (f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       DenseI64ArrayAttr:$wrt, OptionalAttr<FlatSymbolRefAttr>:$rule,
                       OptionalAttr<FlatSymbolRefAttr>:$pullback,
                       OptionalAttr<DenseI64ArrayAttr>:$zero,
                       OptionalAttr<Diff_TangentsAttr>:$tangents, OptionalAttr<StrAttr>:$refusal);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `wrt` $wrt (`rule` $rule^ `,` $pullback)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
}

def Diff_LinearOp : Diff_CallOp<"linear"> {
  let summary = "A call, at zero, of a function that must be linear";
  let description = [{
    The operands in `wrt` are zero, so a `diff.vjp` by them is the callee's transpose if the callee
    is linear in them. Expanding the op proves that, or fails at the first op that is not linear.
    Where a constant term may remain, it adds a check that the results are zero. A custom rule
    that those operands reach gives way to its callee.

    ```mlir
    %dy = diff.linear @scale(%zero, %slope) wrt [0] : (f64, f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       DenseI64ArrayAttr:$wrt);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `wrt` $wrt attr-dict `:` functional-type($inputs, $outputs)
  }];
}
