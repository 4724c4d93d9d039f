// build-llama.sh includes this in llama.cpp's server, where it takes the next part of a step.
//
// With one cache for all slots, tokens that are computed together attend over the cells of all their
// slots, and most of that work is masked out. So a long prompt is computed by itself.
if (params_base.kv_unified && !params_base.embedding && !mctx && !ctx_dft) {
    constexpr int32_t long_prompt = 64;  // tokens: one tile of the CPU's flash attention

    for (int32_t start = off, end = off; start < batch.size(); start = end) {
        while (end < batch.size() && batch.tokens[end].id_slot == batch.tokens[start].id_slot) {
            end++;
        }
        if (end - start >= long_prompt) {
            n_batch = std::min(n_batch, (start == off ? end : start) - off);  // it is restored afterwards
            break;
        }
    }
}
