# Included into llama.cpp's build. A BERT reranker learnt that the tokens after the first separator are the
# document's, by a second row of its token types. llama.cpp gives every token the first row, which changes the order
# of the documents. This compiles a copy of its BERT graph that tells the two apart, for reranking alone.
include_guard(GLOBAL)

set(INFERSTACK_SEGMENTS_INPUT [=[
#include "models.h"
#include "llama-batch.h"

#include <set>

struct inferstack_segments : llm_graph_input_i {
    ggml_tensor * ids;
    llama_token   separator;

    // An encoder's batch holds each sequence whole and in order.
    void set_input(const llama_ubatch * ubatch) override {
        std::vector<int32_t>   segments(ubatch->n_tokens);
        std::set<llama_seq_id> past_query;
        for (uint32_t i = 0; ubatch->token && i < ubatch->n_tokens; ++i) {
            segments[i] = past_query.count(ubatch->seq_id[i][0]);
            if (ubatch->token[i] == separator) {
                past_query.insert(ubatch->seq_id[i][0]);
            }
        }
        ggml_backend_tensor_set(ids, segments.data(), 0, segments.size() * sizeof(int32_t));
    }
};
]=])

set(INFERSTACK_SEGMENTS_GRAPH [=[
    if (model.type_embd && model.type_embd->ne[1] == 2 && model.arch == LLM_ARCH_BERT &&
        pooling_type == LLAMA_POOLING_TYPE_RANK) {
        auto segments       = std::make_unique<inferstack_segments>();
        segments->ids       = ggml_new_tensor_1d(ctx0, GGML_TYPE_I32, n_tokens);
        segments->separator = model.vocab.token_sep();
        ggml_set_input(segments->ids);
        inpL = ggml_add(ctx0, inpL, ggml_get_rows(ctx0, model.type_embd, segments->ids));
        res->add_input(std::move(segments));
    } else
]=])

function(inferstack_tell_segments)
  set(original "${CMAKE_SOURCE_DIR}/src/models/bert.cpp")
  set(copy "${CMAKE_BINARY_DIR}/inferstack/bert.cpp")
  set(mark "    // token types are hardcoded to zero (\"Sentence A\")\n")
  file(READ "${original}" text)
  string(FIND "${text}" "${mark}" found)
  if(found EQUAL -1)
    message(FATAL_ERROR "${original} has changed. See whether it still ignores token types.")
  endif()
  string(REPLACE "${mark}" "${INFERSTACK_SEGMENTS_GRAPH}" text "${text}")
  file(WRITE "${copy}" "${INFERSTACK_SEGMENTS_INPUT}${text}")

  get_target_property(sources llama SOURCES)
  list(REMOVE_ITEM sources "${original}")
  set_target_properties(llama PROPERTIES SOURCES "${sources};${copy}")
  set_source_files_properties("${copy}" TARGET_DIRECTORY llama PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON INCLUDE_DIRECTORIES "${CMAKE_SOURCE_DIR}/src/models")
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL inferstack_tell_segments)
