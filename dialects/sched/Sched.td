#ifndef LOOPGRAD_SCHED_TD
#define LOOPGRAD_SCHED_TD

include "Enums.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Sched_Dialect : Dialect {
  let name = "sched";
  let cppNamespace = "::loopgrad::sched";
  let summary = "Fused kernels, their plans, and the loop nests that plans give";
  let description = [{
    `sched.kernel` says what a fused kernel computes, `#sched.plan` says how to run it, and
    `sched.nest` is the loop nest that the two give. Kernels, plans and nests can all be edited by
    hand and passed back to `loopgrad-opt`.
  }];
  let useDefaultAttributePrinterParser = 1;
}

def Sched_PlanAttr : AttrDef<Sched_Dialect, "Plan"> {
  let mnemonic = "plan";
  let summary = "How to run a kernel";
  let description = [{
    The loops over tiles come first, then the loops within a tile.

    | Field | Meaning |
    |---|---|
    | `order` | The dimensions from the outermost loop to the innermost. Reductions come last. |
    | `tiles` | The tile size of each dimension; 0 leaves it whole. |
    | `unroll` | How many iterations (or vectors) of each dimension run at once, in registers. |
    | `vector`, `lanes` | The vectorized dimension and its width; one SIMD lane means scalar code. |
    | `parallel` | The dimensions whose tiles are shared among threads. |
    | `stage` | The inputs whose tile is first packed into a dense buffer. |

    That is what they mean on a CPU. docs/targets.md says what they mean on a GPU and on an NPU.

    ```mlir
    #sched.plan<order = [0, 1, 2], tiles = [0, 64, 0], unroll = [6, 4, 1], vector = 1, lanes = 16,
                parallel = [1], stage = [1]>
    ```
  }];
  let parameters = (ins "::mlir::DenseI64ArrayAttr":$order, "::mlir::DenseI64ArrayAttr":$tiles,
                        "::mlir::DenseI64ArrayAttr":$unroll, "int64_t":$vector, "int64_t":$lanes,
                        "::mlir::DenseI64ArrayAttr":$parallel, "::mlir::DenseI64ArrayAttr":$stage);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Sched_Kind : Loopgrad_Enum<Sched_Dialect, "Kind", "a kind of reduction", [
    ["Add", "add"], ["Mul", "mul"], ["Max", "max"], ["Min", "min"], ["And", "and"], ["Or", "or"]]>;
def Sched_KindAttr : Loopgrad_EnumAttr<Sched_Dialect, Sched_Kind, "kind">;

def Sched_Mapping : Loopgrad_Enum<Sched_Dialect, "Mapping", "a loop's mapping", [
    ["Serial", "serial"], ["Parallel", "parallel"], ["Unrolled", "unrolled"],
    ["Vector", "vector"]]>;
def Sched_MappingAttr : Loopgrad_EnumAttr<Sched_Dialect, Sched_Mapping, "mapping">;

def Sched_Scalar : AnyTypeOf<[AnyFloat, AnySignlessIntegerOrIndex]>;

class Sched_Op<string mnemonic, list<Trait> traits = []> : Op<Sched_Dialect, mnemonic, traits>;

def Sched_KernelOp : Sched_Op<"kernel", [
    AttrSizedOperandSegments, SingleBlock, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "A fused kernel: element-wise work, reductions, and epilogues";
  let description = [{
    The kernel ranges over a box with the given extents, whose last `reductions` dimensions are
    reduced. `maps` says which element of each input, then of each output, belongs to a point of
    the box; they are linear. The body receives an element of each input and yields an element of
    each output. Outputs are never read, each of their elements is written once, and a yielded value
    may depend on a reduced dimension only through `sched.reduce`.

    On tensors the outputs are the results. On memrefs they are the `outs`, and one may share its
    memory with an input only if both have the same map. A scatter has no outputs, and its body ends
    in a `memref.atomic_rmw`.

    ```mlir
    %y = sched.kernel [8, 16, 32] reductions 1 ins(%a, %b : tensor<8x32xf32>, tensor<32x16xf32>)
        maps [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
              affine_map<(i, j, k) -> (i, j)>] {
    ^bb0(%p: f32, %q: f32):
      %product = arith.mulf %p, %q : f32
      %sum = sched.reduce add %product from %zero : f32
      %out = math.tanh %sum : f32
      sched.yield %out : f32
    } -> tensor<8x16xf32>
    ```
  }];
  let arguments = (ins Variadic<Index>:$extents,
                       Variadic<AnyTypeOf<[Sched_Scalar, AnyRankedTensor, AnyMemRef]>>:$inputs,
                       Variadic<AnyMemRef>:$outs, DenseI64ArrayAttr:$static_extents,
                       I64Attr:$reductions, AffineMapArrayAttr:$maps,
                       OptionalAttr<Sched_PlanAttr>:$plan);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    custom<DynamicIndexList>($extents, $static_extents) `reductions` $reductions
    (`ins` `(` $inputs^ `:` type($inputs) `)`)? (`outs` `(` $outs^ `:` type($outs) `)`)?
    `maps` $maps (`plan` qualified($plan)^)? attr-dict-with-keyword $region (`->` type($outputs)^)?
  }];
  let hasRegionVerifier = 1;
}

def Sched_IndexOp : Sched_Op<"index", [Pure, HasParent<"KernelOp">]> {
  let summary = "The position along one dimension of the enclosing kernel";
  let description = [{
    ```mlir
    %j = sched.index 1
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$dimension);
  let results = (outs Index:$position);
  let assemblyFormat = "$dimension attr-dict";
  let hasVerifier = 1;
}

def Sched_ReduceOp : Sched_Op<"reduce", [
    Pure, HasParent<"KernelOp">, AllTypesMatch<["term", "init", "total"]>]> {
  let summary = "A value combined over the reduced dimensions of the enclosing kernel";
  let description = [{
    Combines `init` and every `term`, in any order. `kind` is `add`, `mul`, `max`, `min`, `and` or
    `or`. `max` and `min` are signed and propagate NaN, and `and` and `or` take only integers.
    `init` does not depend on a reduced dimension, and neither operand depends on another reduction.

    ```mlir
    %sum = sched.reduce add %x from %zero : f32
    ```
  }];
  let arguments = (ins Sched_KindAttr:$kind, Sched_Scalar:$term, Sched_Scalar:$init);
  let results = (outs Sched_Scalar:$total);
  let assemblyFormat = "custom<Keyword>($kind) $term `from` $init attr-dict `:` type($total)";
  let hasVerifier = 1;
}

def Sched_NestOp : Sched_Op<"nest", [SingleBlock, NoTerminator, RecursiveMemoryEffects]> {
  let summary = "The loop nest of one kernel";
  let description = [{
    Holds `sched.loop`, `sched.stage`, `memref.load`, `memref.store` and scalar arithmetic. The plan
    only records where the nest came from: the loops decide what runs.

    ```mlir
    sched.nest {
      sched.loop vector lanes 8 %i = %c0 to %n step 1 {
        %x = memref.load %a[%i] : memref<?xf64>
        memref.store %x, %b[%i] : memref<?xf64>
        sched.yield
      }
    }
    ```
  }];
  let arguments = (ins OptionalAttr<Sched_PlanAttr>:$plan);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`plan` qualified($plan)^)? attr-dict-with-keyword $region";
}

def Sched_LoopOp : Sched_Op<"loop", [SingleBlock, RecursiveMemoryEffects]> {
  let summary = "A loop, and how its iterations map to the machine";
  let description = [{
    Whatever the mapping, the loop computes what the serial loop would, up to the order of its
    reductions. Iterations of any but a `serial` loop must be independent apart from those.

    | Mapping | Iterations run |
    |---|---|
    | `serial` | one after another |
    | `parallel` | on threads |
    | `unrolled` | `unroll` at a time, with inner loops shared among them (unroll and jam) |
    | `vector` | `lanes` times `unroll` at a time, in the same way, in vector registers |

    A `parallel` loop is outermost, and no `vector` loop is inside another. An `unrolled` or a
    `vector` loop has step 1.

    The trip count need not be a multiple of the group: lowering adds a remainder. Each carried
    value is a reduction: the body combines it with a term, by the named kind, and yields it.

    ```mlir
    %sum = sched.loop vector lanes 8 unroll 4 %k = %c0 to %n step 1
        reduce(add %acc = %zero : f64) {
      %x = memref.load %a[%k] : memref<?xf64>
      %next = arith.addf %acc, %x : f64
      sched.yield %next : f64
    }
    ```
  }];
  let arguments = (ins Sched_MappingAttr:$mapping, ConfinedAttr<I64Attr, [IntPositive]>:$lanes,
                       ConfinedAttr<I64Attr, [IntPositive]>:$unroll, Index:$lower, Index:$upper,
                       ConfinedAttr<I64Attr, [IntPositive]>:$step, Variadic<Sched_Scalar>:$inits,
                       TypedArrayAttrBase<Sched_KindAttr, "kinds of reduction">:$kinds);
  let results = (outs Variadic<Sched_Scalar>:$totals);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
}

def Sched_StageOp : Sched_Op<"stage", [SingleBlock, RecursiveMemoryEffects]> {
  let summary = "A buffer in the running core's fast memory, filled by the region";
  let description = [{
    The op is inside a `sched.nest`. The buffer is dense, and lives until the end of the enclosing
    block.

    ```mlir
    %panel = sched.stage : memref<256x64xf32> {
    ^bb0(%buffer: memref<256x64xf32>):
      // loops that store into %buffer
      sched.yield
    }
    ```
  }];
  let results = (outs Res<AnyStaticShapeMemRef, "",
                          [MemAlloc<AutomaticAllocationScopeResource>]>:$buffer);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict `:` type($buffer) $region";
  let hasRegionVerifier = 1;
}

def Sched_JournalOp : Sched_Op<"journal", [
    SameVariadicOperandSize, MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Save a window of an argument, to be restored if the call fails";
  let description = [{
    Along each axis the window has `count` positions, from `start` and `step` apart. As in a loop
    that indexes an array in Python, a negative position counts from the end, and the first that is
    out of bounds ends the window. So it can be saved before its indices are checked. With
    `checked`, the positions are known to be in bounds, and not negative.

    ```mlir
    sched.journal %a starts [%i, %c0] counts [%c1, %n] steps [%c1, %c1] : memref<8x64xf32>
    ```
  }];
  let arguments = (ins AnyMemRef:$array, Variadic<Index>:$starts,
                       Variadic<Index>:$counts, Variadic<Index>:$steps, UnitAttr:$checked);
  let assemblyFormat = [{
    $array `starts` ` ` `[` $starts `]` `counts` ` ` `[` $counts `]` `steps` ` ` `[` $steps `]`
    attr-dict `:` type($array)
  }];
  let hasVerifier = 1;
}

def Sched_YieldOp : Sched_Op<"yield", [
    Pure, Terminator, ParentOneOf<["KernelOp", "LoopOp", "StageOp"]>]> {
  let summary = "Ends the region of a kernel, a loop or a stage";
  let description = [{
    It gives an element of each of a kernel's outputs, or a loop's next carried values. In a stage
    it has no operands.

    ```mlir
    sched.yield %sum : f32
    ```
  }];
  let arguments = (ins Variadic<Sched_Scalar>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

include "Profile.td"

#endif
