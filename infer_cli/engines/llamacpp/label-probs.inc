// build-llama.sh includes the four parts of this in llama.cpp's sampler and server.
//
// llama.cpp gives probabilities from before a grammar, and none for a token that ends inside a
// character, so a label's probability cannot be worked out from them. A request whose
// response_fields is ["constrained_logprobs"] gets each token's probability among those that the
// grammar allowed, with no alternatives. The tokens of one character give their product.

#if PART == 1  // in common/sampling.cpp

// Call it after sampling `id`, and before accepting it.
float common_sampler_constrained_prob(struct common_sampler * gsmpl, struct llama_context * ctx, int idx, llama_token id) {
    // Asking the grammar about every token is slow, and one so far below `id` adds under 1e-7.
    constexpr float negligible = 16.0f;

    const float * logits  = llama_get_logits_ith(ctx, idx);
    const int     n_vocab = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(ctx)));

    std::vector<llama_token_data> rivals;
    for (llama_token token = 0; token < n_vocab; token++) {
        if (token != id && logits[token] > logits[id] - negligible) {
            rivals.push_back({ token, logits[token], 0.0f });
        }
    }
    llama_token_data_array allowed = { rivals.data(), rivals.size(), -1, false };
    if (grammar_should_apply(gsmpl)) {
        llama_sampler_apply(gsmpl->grmr, &allowed);
    }
    double total = 1.0;
    for (const auto & rival : rivals) {
        total += std::exp((double) rival.logit - logits[id]);
    }
    return 1.0 / total;
}

#elif PART == 2  // before the server's slots

float common_sampler_constrained_prob(struct common_sampler * gsmpl, struct llama_context * ctx, int idx, llama_token id);

// By slot: the number of the last token that was sampled, and its probability.
static std::map<int, std::pair<uint64_t, float>> constrained_probs;

#elif PART == 3  // where the server has sampled a token

if (slot.task->params.sampling.n_probs > 0 && !slot.task->params.post_sampling_probs &&
    slot.task->params.response_fields == std::vector<std::string>{ "constrained_logprobs" }) {
    auto &      last   = constrained_probs[slot.id];
    const bool  inside = validate_utf8(slot.generated.text) < slot.generated.text.size();
    const float prob   = common_sampler_constrained_prob(slot.smpl.get(), slot.ctx_tgt, tok_idx, id);

    last = { slot.stats.n_gen + 1, inside ? last.second * prob : prob };
} else {
    constrained_probs.erase(slot.id);
}

#else  // where it reports a token's probability

// A token from speculation did not pass through part 3, and is reported as usual.
if (const auto last = constrained_probs.find(slot.id); last != constrained_probs.end()) {
    if (std::exchange(last->second.first, 0) == (uint64_t) slot.stats.n_gen) {
        result.prob = last->second.second;
        return;
    }
}

#endif
