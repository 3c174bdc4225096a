#ifndef LOOPGRAD_NPU_TD
#define LOOPGRAD_NPU_TD

include "Enums.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Npu_Dialect : Dialect {
  let name = "npu";
  let cppNamespace = "::loopgrad::npu";
  let summary = "The instructions of an Ascend-like core";
  let description = [{
    A core's scalar unit runs `scf`, `arith`, `math` and the `device` dialect's loads and stores. It
    hands the ops below to pipes, which run concurrently and each in order. Only flags and barriers
    order one pipe after another.

    | Pipe | Work |
    |---|---|
    | `mte2` | From global memory to `ub`, `l1`, `l0a` or `l0b` |
    | `mte1` | From `l1` to `l0a` or `l0b` |
    | `cube` | Products of `l0a` and `l0b`, into `l0c` |
    | `vector` | Element-wise work and reductions in `ub` |
    | `mte3` | From `ub` to global memory |
    | `fix` | From `l0c` to global memory |

    Offsets and strides count elements.
  }];
  let useDefaultAttributePrinterParser = 1;
  // `npu.vector` names their ops.
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
}

def Npu_Pipe : Loopgrad_Enum<Npu_Dialect, "Pipe", "a pipe", [
    ["Mte1", "mte1"], ["Mte2", "mte2"], ["Mte3", "mte3"], ["Cube", "cube"], ["Vector", "vector"],
    ["Fix", "fix"]]>;
def Npu_PipeAttr : Loopgrad_EnumAttr<Npu_Dialect, Npu_Pipe, "pipe">;

def Npu_CoreKind : Loopgrad_Enum<Npu_Dialect, "CoreKind", "a kind of core",
                                 [["Cube", "cube"], ["Vector", "vector"]]>;
def Npu_CoreKindAttr : Loopgrad_EnumAttr<Npu_Dialect, Npu_CoreKind, "core_kind">;

def Npu_Space : Loopgrad_Enum<Npu_Dialect, "Space", "a scratchpad", [
    ["UB", "ub"], ["L1", "l1"], ["L0A", "l0a"], ["L0B", "l0b"], ["L0C", "l0c"]]>;
def Npu_SpaceAttr : Loopgrad_EnumAttr<Npu_Dialect, Npu_Space, "space"> {
  let description = [{
    It is a memref's memory space. Addresses are multiples of 32 in `ub` and `l1`, and of 512 in
    `l0a`, `l0b` and `l0c`.

    ```mlir
    memref<4096xf32, #npu.space<ub>>
    ```
  }];
}

class Npu_Op<string mnemonic, list<Trait> traits = []> : Op<Npu_Dialect, mnemonic, traits>;

// An op that a pipe runs, or that orders pipes. It must keep its place among the others.
class Npu_InstructionOp<string mnemonic, list<Trait> traits = []>
    : Npu_Op<mnemonic, traits # [MemoryEffects<[MemRead, MemWrite]>]>;

def Npu_Buffer : Type<CPred<"::loopgrad::npu::isBuffer($_self)">, "a flat memref in a scratchpad",
                      "::mlir::MemRefType">;
def Npu_Place : AnyTypeOf<[Npu_Buffer, Index], "a buffer or a global address">;
def Npu_VectorInput : AnyTypeOf<[Npu_Buffer, AnyFloat, AnySignlessIntegerOrIndex],
                                "a buffer or a scalar">;

def Npu_ProgramOp : Npu_Op<"program", [IsolatedFromAbove, SingleBlock, NoTerminator, Symbol]> {
  let summary = "What each core of a launch runs";
  let description = [{
    `unit` is the kind of core: `cube` or `vector`. The two exchange data only through global
    memory. `capacities` has the bytes of each scratchpad that such a core has. The arguments are
    the words of a `device.launch`.

    ```mlir
    npu.program @task0 on vector cores 48 capacities {ub = 196608} {
    ^bb0(%address: i64):
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Npu_CoreKindAttr:$unit,
                       ConfinedAttr<I64Attr, [IntPositive]>:$cores, DictionaryAttr:$capacities);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name `on` custom<Keyword>($unit) `cores` $cores `capacities` $capacities
    attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
}

def Npu_SectionOp : Npu_InstructionOp<"section", [SingleBlock, NoTerminator]> {
  let summary = "One kernel's code, which has the scratchpads and the flags to itself";
  let description = [{
    It ends with a barrier.

    ```mlir
    npu.section {
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def Npu_CoreOp : Npu_Op<"core", [Pure]> {
  let summary = "This core's number, and how many run the launch";
  let description = [{
    ```mlir
    %number, %count = npu.core
    ```
  }];
  let results = (outs Index:$number, Index:$count);
  let assemblyFormat = "attr-dict";
}

def Npu_TurnOp : Npu_InstructionOp<"turn"> {
  let summary = "0 and 1 by turns, each time that it runs";
  let description = [{
    ```mlir
    %turn = npu.turn
    ```
  }];
  let results = (outs Index:$turn);
  let assemblyFormat = "attr-dict";
}

def Npu_BufferOp : Npu_Op<"buffer"> {
  let summary = "Scratchpad memory, until the end of the block";
  let description = [{
    With a `turn` there are two copies, one after the other, and that picks one. The verifier
    rejects an address that is misaligned, or that leaves no room.

    ```mlir
    %tile = npu.buffer turn %turn at 1024 : memref<256xf32, #npu.space<ub>>
    ```
  }];
  let arguments = (ins Optional<Index>:$turn, OptionalAttr<I64Attr>:$address);
  let results = (outs Res<Npu_Buffer, "", [MemAlloc<AutomaticAllocationScopeResource>]>:$buffer);
  let assemblyFormat = "(`turn` $turn^)? (`at` $address^)? attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Npu_DmaOp : Npu_InstructionOp<"dma"> {
  let summary = "Copy rows and columns from one memory to another";
  let description = [{
    Each side has an offset, a row stride and a column stride. `element` is the type in global
    memory, to which `l0c` is rounded. Global memory moves in bursts of 32 bytes, so a column stride
    other than 1 costs a burst for each element.

    ```mlir
    npu.dma %address[%c0, %stride, %c1] to %tile[%c0, %pitch, %c1] size %rows, %columns of f32
        : index, memref<256xf32, #npu.space<ub>>
    ```
  }];
  let arguments = (ins Npu_Place:$source, Index:$source_offset, Index:$source_row,
                       Index:$source_column, Npu_Place:$target, Index:$target_offset,
                       Index:$target_row, Index:$target_column, Index:$rows, Index:$columns,
                       TypeAttr:$element);
  let assemblyFormat = [{
    $source `[` $source_offset `,` $source_row `,` $source_column `]` `to`
    $target `[` $target_offset `,` $target_row `,` $target_column `]`
    `size` $rows `,` $columns `of` $element attr-dict `:` type($source) `,` type($target)
  }];
  let hasVerifier = 1;
}

def Npu_ClearOp : Npu_InstructionOp<"clear"> {
  let summary = "Fill a buffer in `l1` with zeros, on `mte2`";
  let description = [{
    ```mlir
    npu.clear %panel : memref<4096xf16, #npu.space<l1>>
    ```
  }];
  let arguments = (ins Npu_Buffer:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
  let hasVerifier = 1;
}

def Npu_CubeOp : Npu_InstructionOp<"cube"> {
  let summary = "Add the product of `l0a` and `l0b` to `l0c`";
  let description = [{
    The operands are dense, `m` by `k` and `k` by `n`, and each of those is a multiple of 16. The
    sum is in `f32`. It starts from zero unless `accumulate` holds.

    ```mlir
    npu.cube %a, %b into %c size %m, %n, %k accumulate %later
        : memref<256xf16, #npu.space<l0a>>, memref<256xf16, #npu.space<l0b>>,
          memref<256xf32, #npu.space<l0c>>
    ```
  }];
  let arguments = (ins Npu_Buffer:$left, Npu_Buffer:$right, Npu_Buffer:$sums, Index:$m, Index:$n,
                       Index:$k, I1:$accumulate);
  let assemblyFormat = [{
    $left `,` $right `into` $sums `size` $m `,` $n `,` $k `accumulate` $accumulate attr-dict
    `:` type($left) `,` type($right) `,` type($sums)
  }];
  let hasVerifier = 1;
}

def Npu_VectorOp : Npu_InstructionOp<"vector"> {
  let summary = "One operation on rows and columns in `ub`";
  let description = [{
    `function` is the name of an op of `arith` or `math`, with its `predicate` if it has one, or one
    of those below. There are up to three inputs, each a buffer or a scalar. `strides` has a row and
    a column stride for the target and then for each input, and 0 broadcasts.

    | Function | The target gets |
    |---|---|
    | `copy` | The input |
    | `iota` | The input plus the column's number |
    | `gather` | What is at the global addresses in the input. It runs on `mte2`. |

    With `folds`, the target is also the first operand of the function, and a stride of 0 reduces.

    ```mlir
    npu.vector "arith.mulf" (%x, %scale) into %y size %rows, %columns strides [64, 1, 64, 1, 0, 0]
        : (memref<256xf32, #npu.space<ub>>, f32) -> memref<256xf32, #npu.space<ub>>
    ```
  }];
  let arguments = (ins StrAttr:$function, Npu_Buffer:$target, Index:$rows, Index:$columns,
                       Variadic<Npu_VectorInput>:$inputs, DenseI64ArrayAttr:$strides,
                       OptionalAttr<I64Attr>:$predicate, UnitAttr:$folds);
  let assemblyFormat = [{
    $function `(` $inputs `)` `into` $target `size` $rows `,` $columns `strides` $strides attr-dict
    `:` `(` type($inputs) `)` `->` type($target)
  }];
  let hasVerifier = 1;
}

class Npu_FlagOp<string mnemonic> : Npu_InstructionOp<mnemonic> {
  let arguments = (ins Npu_PipeAttr:$source, Npu_PipeAttr:$destination, Index:$id);
  let assemblyFormat = [{
    custom<Keyword>($source) `to` custom<Keyword>($destination) `,` $id attr-dict
  }];
  let hasVerifier = 1;
}

def Npu_SetFlagOp : Npu_FlagOp<"set_flag"> {
  let summary = "Raise a flag once the source pipe's earlier work is done";
  let description = [{
    It does not block. Each pair of pipes has the ids 0 to 7. A raised flag must not be set again.

    ```mlir
    npu.set_flag mte2 to vector, %id
    ```
  }];
}

def Npu_WaitFlagOp : Npu_FlagOp<"wait_flag"> {
  let summary = "Hold the destination pipe until a flag is raised, and lower it";
  let description = [{
    ```mlir
    npu.wait_flag mte2 to vector, %id
    ```
  }];
}

def Npu_BarrierOp : Npu_InstructionOp<"barrier"> {
  let summary = "Hold the scalar unit until all pipes are done";
  let description = [{
    ```mlir
    npu.barrier
    ```
  }];
  let assemblyFormat = "attr-dict";
}

#endif
