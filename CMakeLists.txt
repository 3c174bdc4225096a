cmake_minimum_required(VERSION 3.20)
project(loopgrad LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(SANITIZER "" CACHE STRING "address or thread: build only the runtime and the simulator, with it")
if(SANITIZER)
  add_compile_options(-fsanitize=${SANITIZER} -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${SANITIZER})
endif()

# The runtime links neither MLIR nor LLVM.
file(GLOB foreign_sources CONFIGURE_DEPENDS lib/Foreign/*.cpp)
pybind11_add_module(_native NO_EXTRAS
  ${foreign_sources}
  lib/Bindings/Links.cpp
  lib/Bindings/RuntimeModule.cpp
  lib/Runtime/Budget.cpp
  lib/Runtime/Call.cpp
  lib/Runtime/Checkpoints.cpp
  lib/Runtime/Foreign.cpp
  lib/Runtime/Journal.cpp
  lib/Runtime/MemoryPool.cpp
  lib/Runtime/Tape.cpp
  lib/Runtime/TaskGroup.cpp
  lib/Runtime/ThreadPool.cpp
  lib/Tiling/Layout.cpp
  lib/Tiling/Queue.cpp
  lib/Tiling/Schedule.cpp
  lib/Tiling/Strips.cpp
  lib/Tiling/Wavefront.cpp)
target_include_directories(_native PRIVATE lib)
target_link_libraries(_native PRIVATE Threads::Threads)

# The kernels of sorting are built for each instruction set, and chosen at run time.
function(add_ordering_kernels name)
  target_sources(_native PRIVATE lib/Ordering/${name}.cpp)
  set_source_files_properties(lib/Ordering/${name}.cpp PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()
add_ordering_kernels(Baseline -O3)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  add_ordering_kernels(Avx2 -O3 -mavx2)
  add_ordering_kernels(Avx512 -O3 -mavx512dq -mavx512vl)
endif()

pybind11_add_module(_simulator NO_EXTRAS
  lib/Bindings/SimulatorModule.cpp
  lib/Simulator/Core.cpp
  lib/Simulator/Memory.cpp
  lib/Simulator/Numbers.cpp
  lib/Simulator/Units.cpp)
target_include_directories(_simulator PRIVATE lib)
# Its results must not depend on whether the host has fused multiply-adds.
target_compile_options(_simulator PRIVATE -ffp-contract=off)
install(TARGETS _native _simulator DESTINATION loopgrad/runtime)
if(SANITIZER)
  return()
endif()

# MLIR and LLVM come as Python packages. Set MLIR_ROOT and LLVM_ROOT to use another build.
foreach(package mlir llvm)
  string(TOUPPER ${package} name)
  if(NOT ${name}_ROOT)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import ${package}; print(list(${package}.__path__)[0])"
      OUTPUT_VARIABLE ${name}_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()

set(GENERATED ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${GENERATED})

function(tablegen source output)
  get_filename_component(folder ${CMAKE_SOURCE_DIR}/${source} DIRECTORY)
  file(GLOB parts CONFIGURE_DEPENDS ${folder}/*.td ${CMAKE_SOURCE_DIR}/dialects/*.td)
  add_custom_command(
    OUTPUT ${GENERATED}/${output}
    COMMAND ${MLIR_ROOT}/bin/mlir-tblgen ${ARGN} -I ${MLIR_ROOT}/include -I ${folder}
            -I ${CMAKE_SOURCE_DIR}/dialects --write-if-changed
            ${CMAKE_SOURCE_DIR}/${source} -o ${GENERATED}/${output}
    DEPENDS ${parts})
  set_property(GLOBAL APPEND PROPERTY TABLEGEN_OUTPUTS ${GENERATED}/${output})
endfunction()

# add_dialect(Name [typedef]) generates C++, Python op classes and a reference page from its ODS.
function(add_dialect Name)
  string(TOLOWER ${Name} name)
  set(source dialects/${name}/${Name}.td)
  foreach(kind dialect enum attrdef op ${ARGN})
    set(only)
    if(kind MATCHES "typedef|attrdef")
      set(only -${kind}s-dialect=${name})
    endif()
    tablegen(${source} ${Name}.${kind}.h.inc -gen-${kind}-decls ${only})
    tablegen(${source} ${Name}.${kind}.cpp.inc -gen-${kind}-defs ${only})
  endforeach()
  tablegen(${source} ${name}.py -gen-python-op-bindings -bind-dialect=${name})
  tablegen(${source} ${name}.md -gen-dialect-doc -dialect=${name})
  install(FILES ${GENERATED}/${name}.py ${GENERATED}/${name}.md DESTINATION loopgrad/ir/dialects)
endfunction()

add_dialect(Diff typedef)
add_dialect(Sched)
add_dialect(Device)
add_dialect(Npu)
get_property(tablegen_outputs GLOBAL PROPERTY TABLEGEN_OUTPUTS)

# Files that include MLIR match its build: no RTTI, and assertions on. pybind11 needs RTTI, so it
# stays in files of its own.
file(GLOB dialect_sources CONFIGURE_DEPENDS lib/Dialect/*.cpp)
add_library(compiler_core OBJECT
  lib/Compiler/Codegen.cpp
  lib/Compiler/DeadCode.cpp
  lib/Compiler/NormalForm.cpp
  lib/Compiler/Parsing.cpp
  lib/Compiler/Passes.cpp
  lib/Compiler/Queries.cpp
  ${dialect_sources}
  ${tablegen_outputs})
target_include_directories(compiler_core PRIVATE lib ${GENERATED})
target_include_directories(compiler_core SYSTEM PRIVATE ${MLIR_ROOT}/include ${LLVM_ROOT}/include)
target_compile_options(compiler_core PRIVATE -fno-rtti -O1)

pybind11_add_module(_compiler NO_EXTRAS lib/Bindings/CompilerModule.cpp)
target_include_directories(_compiler PRIVATE lib)
# libMLIRPythonCAPI exports MLIR's C++ API; libMLIR would be a second copy of MLIR. The archives
# before it hold the mlir-opt driver. Those after it supply only the few objects that it lacks.
target_link_libraries(_compiler PRIVATE
  compiler_core
  ${MLIR_ROOT}/lib/libMLIROptLib.a
  ${MLIR_ROOT}/lib/libMLIRDebug.a
  ${MLIR_ROOT}/lib/libMLIRObservers.a
  ${MLIR_ROOT}/lib/libMLIRPluginsLib.a
  ${MLIR_ROOT}/lib/libMLIRRemarkStreamer.a
  ${MLIR_ROOT}/_mlir_libs/libMLIRPythonCAPI${CMAKE_SHARED_LIBRARY_SUFFIX}
  ${LLVM_ROOT}/lib/libLLVM${CMAKE_SHARED_LIBRARY_SUFFIX}
  ${MLIR_ROOT}/lib/libMLIRPass.a
  ${MLIR_ROOT}/lib/libMLIRIR.a
  ${MLIR_ROOT}/lib/libMLIRSupport.a)
install(TARGETS _compiler DESTINATION loopgrad/ir)
