#ifndef LOOPGRAD_DEVICE_TD
#define LOOPGRAD_DEVICE_TD

include "Enums.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Device_Dialect : Dialect {
  let name = "device";
  let cppNamespace = "::loopgrad::device";
  let summary = "A program on an accelerator's memory, and the host's part in it";
  let description = [{
    GPUs and NPUs share this form. An address is an `index` that counts bytes of the device's global
    memory. The host computes with addresses, and never touches what they point at.

    A *task* is a function that the device runs. Its attribute `device.task` says how: a
    `#device.task_kind<grid>` is one kernel whose tiles are shared among blocks or cores, and a
    `#device.task_kind<single>` is any code that one block or core runs.

    `device.view`, `device.load`, `device.store`, `device.check` and `device.stop` can be in a task.
    The other ops call the runtime, so only the host's functions can hold them.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

def Device_TaskKind : Loopgrad_Enum<Device_Dialect, "TaskKind", "a kind of task",
                                    [["Grid", "grid"], ["Single", "single"]]>;
def Device_TaskKindAttr : Loopgrad_EnumAttr<Device_Dialect, Device_TaskKind, "task_kind">;

def Device_Area : Loopgrad_Enum<Device_Dialect, "Area", "an area of the device's memory", [
    ["Cells", "cells"], ["Stack", "stack"], ["Constants", "constants"], ["Counters", "counters"]]>;
def Device_AreaAttr : Loopgrad_EnumAttr<Device_Dialect, Device_Area, "area">;

class Device_Op<string mnemonic, list<Trait> traits = []> : Op<Device_Dialect, mnemonic, traits>;
def Device_Scalar : AnyTypeOf<[AnyFloat, AnySignlessIntegerOrIndex]>;

def Device_ViewOp : Device_Op<"view", [Pure]> {
  let summary = "The array at an address, for a kernel to use";
  let description = [{
    The operands give the strides that the type leaves dynamic. The address is a multiple of
    `alignment`.

    ```mlir
    %a = device.view %address [%stride] alignment 16 : memref<?x8xf32, strided<[?, 1]>>
    ```
  }];
  let arguments = (ins Index:$address, Variadic<Index>:$strides,
                       ConfinedAttr<I64Attr, [IntPositive]>:$alignment);
  let results = (outs AnyStridedMemRef:$array);
  let assemblyFormat = [{
    $address (`[` $strides^ `]`)? `alignment` $alignment attr-dict `:` type($array)
  }];
  let hasVerifier = 1;
}

def Device_LoadOp : Device_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "The scalar at an address";
  let description = [{
    ```mlir
    %x = device.load %address : f32
    ```
  }];
  let arguments = (ins Index:$address);
  let results = (outs Device_Scalar:$value);
  let assemblyFormat = "$address attr-dict `:` type($value)";
}

def Device_StoreOp : Device_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Write a scalar at an address";
  let description = [{
    ```mlir
    device.store %x, %address : f32
    ```
  }];
  let arguments = (ins Device_Scalar:$value, Index:$address);
  let assemblyFormat = "$value `,` $address attr-dict `:` type($value)";
}

def Device_CheckOp : Device_Op<"check", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "End the call with a numbered error, unless a condition holds";
  let description = [{
    On the device it records the number and the notes, and ends the task. Later tasks then do no
    harm, and the host sees the error when it next reads from the device. Number `-1 - k` says that
    the tapes of family `k` are full.

    ```mlir
    device.check %inside, 3 notes(%iteration)
    ```
  }];
  let arguments = (ins I1:$condition, I64Attr:$number, Variadic<Index>:$notes);
  let assemblyFormat = "$condition `,` $number (`notes` `(` $notes^ `)`)? attr-dict";
}

def Device_StopOp : Device_Op<"stop", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "End a task at once, in all its threads";
  let description = [{
    ```mlir
    device.stop
    ```
  }];
  let assemblyFormat = "attr-dict";
}

include "Host.td"

#endif
