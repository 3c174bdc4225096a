// Loops whose derivatives need neither a tape nor a replay.

def Diff_FixedPointOp : Diff_CallOp<"fixed_point"> {
  let summary = "The state that a function maps to itself, differentiated implicitly";
  let description = [{
    The callee takes a state and then parameters, and gives the next state, with the same extents.
    `inputs` holds a first guess and then the parameters. The callee is applied until the estimated
    relative error is at most `tol`, or rounding stops all progress. A NaN, an infinity, or the need
    for more than `max_steps` steps is an error, which names the `solve`: `"forward"`, `"tangent"`
    or `"adjoint"`.

    The first guess has no derivative. A tangent or a cotangent is the result of one more
    `diff.fixed_point`, on the callee's derivative at the solution.

    ```mlir
    %x = diff.fixed_point @step(%guess, %a) tol %tol max_steps %n : (f64, f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs, F64:$tol,
                       Index:$max_steps, DefaultValuedStrAttr<StrAttr, "forward">:$solve);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `tol` $tol `max_steps` $max_steps attr-dict
    `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Diff_ReversibleOp : Diff_CallOp<"reversible", [AttrSizedOperandSegments]> {
  let summary = "A counted loop that is differentiated by undoing its steps";
  let description = [{
    The callee takes a state and then parameters, and gives the next state, with the same extents.
    It is applied `steps` times. `inverse` has the same type, and gives the state before. Each
    derivative is one more `diff.reversible`, on a wider state.

    A loop that undoes another knows where it must end. `expected` holds those values, for the
    result numbers in `checked`. It is an error if a result's relative distance from its expected
    value is more than `tol`. The parts of the state in `sums` are only added to, so a loop that
    undoes this one does not check them. With `primal`, only that many parts are the first loop's,
    and the rest are derivatives. Many of those are zero but for rounding, which the check allows.

    ```mlir
    %y = diff.reversible @step(%x, %a) inverse @back steps %n tol %tol : (f64, f64) -> f64
    %z = diff.reversible @back(%y, %a) inverse @step steps %n tol %tol expected(%x : f64)
        {checked = array<i64: 0>} : (f64, f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, FlatSymbolRefAttr:$inverse,
                       Variadic<AnyType>:$inputs, Index:$steps, F64:$tol,
                       Variadic<AnyType>:$expected,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$checked,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$sums,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$primal);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `inverse` $inverse `steps` $steps `tol` $tol
    (`expected` `(` $expected^ `:` type($expected) `)`)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Diff_UndoOp : Diff_CallOp<"undo"> {
  let summary = "The state that a function maps to a given one, differentiated implicitly";
  let description = [{
    The functions are as for `diff.reversible`, and the results are those of `inverse`. The
    derivatives by the parameters follow from the callee's. They are thus right even where `inverse`
    takes a parameter of its own, such as a matrix that was inverted beforehand.

    ```mlir
    %x = diff.undo @step(%y, %a) inverse @back : (f64, f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, FlatSymbolRefAttr:$inverse,
                       Variadic<AnyType>:$inputs);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `inverse` $inverse attr-dict `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}
