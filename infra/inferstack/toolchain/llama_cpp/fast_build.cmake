# Included into llama.cpp's build. Most of a Release build's time goes into optimising code that
# never runs for a token, so only ggml, libllama, the sampler and the work on pixels keep -O3.
include_guard(GLOBAL)

function(inferstack_optimise target directory level)
  list(TRANSFORM ARGN PREPEND "${CMAKE_SOURCE_DIR}/${directory}/")
  set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS ${level})
endfunction()

function(inferstack_relax_cold_code)
  # Runs for each request or token, but only to move text and JSON around.
  foreach(target llama-common server-context llama-server-impl cpp-httplib)
    target_compile_options(${target} PRIVATE -O1)
  endforeach()
  # Most of it only describes each projector's graph, which ggml then computes.
  target_compile_options(mtmd PRIVATE -O0)
  set_target_properties(mtmd PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  file(GLOB projectors "${CMAKE_SOURCE_DIR}/tools/mtmd/models/*.cpp")
  set_source_files_properties(${projectors} TARGET_DIRECTORY mtmd PROPERTIES UNITY_GROUP projectors)
  target_compile_options(llama-quantize-impl PRIVATE -O0)
  target_compile_options(llama-imatrix PRIVATE -O1)

  inferstack_optimise(llama-common common -O3 sampling.cpp ngram-map.cpp ngram-mod.cpp)
  # These decode, resize and copy every pixel of an image, and every sample of a sound.
  inferstack_optimise(mtmd tools/mtmd -O3 mtmd-image.cpp)
  inferstack_optimise(mtmd tools/mtmd -O2 clip.cpp mtmd.cpp mtmd-audio.cpp mtmd-helper.cpp)
  # Runs once at start-up, or serves features that the gateway does not expose.
  inferstack_optimise(llama-common common -O0
    arg.cpp chat-diff-analyzer.cpp console.cpp debug.cpp download.cpp fit.cpp hf-cache.cpp
    imatrix-loader.cpp preset.cpp)
  inferstack_optimise(server-context tools/server -O0 server-mcp.cpp server-tools.cpp)
  inferstack_optimise(llama-server-impl tools/server -O0 server.cpp server-models.cpp)
endfunction()

# Built by GCC 12.2, llama.cpp's AMX kernels end in an illegal instruction. AVX-512 takes their place.
function(inferstack_leave_out_amx)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-mno-amx-int8 INFERSTACK_COMPILER_KNOWS_AMX)
  if(INFERSTACK_COMPILER_KNOWS_AMX)
    target_compile_options(ggml-cpu PRIVATE -mno-amx-int8)
  endif()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL inferstack_relax_cold_code)
if(INFERSTACK_WITHOUT_AMX)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL inferstack_leave_out_amx)
endif()
