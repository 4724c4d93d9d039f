// build-llama.sh includes this in llama.cpp's server, where a slot is about to start on a prompt.
//
// The slots have one cache between them, and llama.cpp reuses only a slot's own last prompt. This
// lets a slot point at the longest matching start that any slot holds, so a batch's instruction or
// a shared document is read once. Models with sliding windows, state or images are left alone.
if (slot.state == SLOT_STATE_STARTED && params_base.kv_unified && !mctx && !ctx_dft && n_swa == 0 &&
    ctx_tgt_seq_rm_type == COMMON_CONTEXT_SEQ_RM_TYPE_PART) {
    constexpr int worth_waiting_for = 32;  // tokens

    const auto & task = *slot.task;
    int held = slot.prompt.tokens.get_common_prefix(input_tokens);

    if (task.params.n_cache_reuse > 0) {
        // It would move the rest of the old prompt, which other slots may be using.
        slot.prompt.tokens.keep_first(held);
    } else if (task.type == SERVER_TASK_TYPE_COMPLETION && task.params.cache_prompt && task.n_tokens_shared <= 0) {
        const server_slot * holder = nullptr;
        int coming = 0;
        for (const auto & other : slots) {
            if (&other == &slot || !are_lora_equal(other.prompt.lora, slot.prompt.lora)) {
                continue;
            }
            // A slot's tokens include those that are queued for this step, and not yet in the cache.
            const int cached = llama_memory_seq_pos_max(llama_get_memory(ctx_tgt), other.id) + 1;
            const int common = std::min<int>(other.prompt.tokens.get_common_prefix(input_tokens), cached);
            if (common > held) {
                holder = &other;
                held   = common;
            }
            if (other.state == SLOT_STATE_PROCESSING_PROMPT || other.state == SLOT_STATE_DONE_PROMPT) {
                coming = std::max<int>(coming, other.task->tokens.get_common_prefix(input_tokens));
            }
        }
        if (coming >= held + worth_waiting_for) {
            return;  // this slot is looked at again in the next step
        }
        if (holder) {
            slot.mem.seq_rm(slot.id, -1, -1);
            slot.mem.seq_cp(holder->id, slot.id, 0, held);
            slot.prompt = holder->prompt.clone();
            slot.prompt.tokens.keep_first(held);
        }
    }
}
