// Runs steps of llama.cpp for graviton.py, which links it with --wrap=ggml_graph_compute.
//
// usage: steps count MODEL on|off THREADS REQUESTS,HELD,TOKENS   for graviton_counter.c
//        steps perplexity MODEL TEXT
//
// Emulation is slow, so `count` computes a part of each large operation and says how many such
// parts there are: 16 of a matrix product's tokens, and a share of attention's heads and threads.
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "ggml-cpu.h"
#include "ggml-impl.h"
#include "llama.h"

static enum { WHOLE, SKIPPED, COUNTED } mode = WHOLE;
static int threads;
static bool reading;

extern "C" ggml_status __real_ggml_graph_compute(ggml_cgraph *, ggml_cplan *);

static void count(ggml_cgraph graph, ggml_cplan plan, int n_threads, int64_t parts) {
    plan.n_threads  = n_threads;
    plan.threadpool = nullptr;
    syscall(SYS_getppid, 0, 0);
    GGML_ASSERT(__real_ggml_graph_compute(&graph, &plan) == GGML_STATUS_SUCCESS);
    syscall(SYS_getppid, 0, parts);
}

// The weights are zeros, and only a part was computed, but what follows needs ordinary numbers.
static void fill_with_noise(ggml_tensor * result) {
    static const auto noise = [] {
        std::vector<float> numbers(10007);
        std::minstd_rand chance;
        for (float & number : numbers) number = std::normal_distribution<float>()(chance);
        return numbers;
    }();
    for (int64_t at = 0, end = ggml_nelements(result); at < end; at += noise.size()) {
        std::copy_n(noise.data(), std::min<int64_t>(noise.size(), end - at), (float *) result->data + at);
    }
}

static void count_a_part(ggml_tensor * whole, const ggml_cplan & plan) {
    ggml_tensor node = *whole, in[3], *nodes[] = { &node };
    for (int i = 0; i < 3 && node.src[i]; i++) node.src[i] = &(in[i] = *whole->src[i]);
    int64_t parts = 1;
    int n_threads = 1;
    const auto keep = [&](int64_t kept, std::initializer_list<int64_t *> sizes) {
        if (**sizes.begin() % kept) return;
        parts = **sizes.begin() / kept;
        for (int64_t * size : sizes) *size = kept;
    };
    if (node.op == GGML_OP_FLASH_ATTN_EXT) {  // the number of threads decides how full a tile is
        keep(in[0].ne[2] / std::gcd<int64_t>(in[0].ne[2], threads / 2), { &in[0].ne[2] });
        in[1].ne[2] = in[2].ne[2] = 1;
        n_threads = threads / parts;
    } else if (node.op == GGML_OP_MUL_MAT_ID) {
        keep(16, { &node.ne[2], &in[1].ne[2], &in[2].ne[1] });
    } else if (node.op == GGML_OP_MUL_MAT && node.ne[2] > 1) {  // attention, with flash attention off
        keep(1, { &node.ne[2], &in[1].ne[2], &in[0].ne[2] });
    } else if (node.op == GGML_OP_MUL_MAT) {
        keep(16, { &node.ne[1], &in[1].ne[1] });
    }
    ggml_cgraph graph = {};
    graph.nodes   = nodes;
    graph.n_nodes = 1;
    // A server asks for one prediction from a whole prompt, which is too little to count.
    if (!reading || std::string(node.name) != "result_output") count(graph, plan, n_threads, parts);
    fill_with_noise(whole);
}

extern "C" ggml_status __wrap_ggml_graph_compute(ggml_cgraph * graph, ggml_cplan * plan) {
    if (mode == WHOLE) return __real_ggml_graph_compute(graph, plan);
    for (int start = 0, at = 0; mode == COUNTED && at < graph->n_nodes; at++) {
        ggml_tensor * node = graph->nodes[at];
        const bool embeds = node->op == GGML_OP_GET_ROWS && node->src[0]->op == GGML_OP_NONE;
        if (embeds || node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID || node->op == GGML_OP_FLASH_ATTN_EXT) {
            count(ggml_graph_view(graph, start, at), *plan, 1, 1);
            count_a_part(node, *plan);
            start = at + 1;
        }
    }
    return GGML_STATUS_SUCCESS;
}

// Gives each of the requests these tokens. The last layer skips a token that predicts nothing.
static void decode(llama_context * context, int requests, llama_pos from, const std::vector<llama_token> & tokens) {
    llama_batch_ext * batch = llama_batch_ext_init(context);
    for (int request = 0; request < requests; request++) {
        for (llama_pos at = from; at < from + (int) tokens.size(); at++) {
            const int32_t index = llama_batch_ext_add_token(batch, request, tokens[at - from]);
            llama_batch_ext_set_pos(batch, index, &at);
            llama_batch_ext_set_output_logits(batch, index, mode != SKIPPED);
        }
    }
    GGML_ASSERT(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0);
    llama_batch_ext_free(batch);
}

static void count_step(llama_model * model, bool flash, const char * shape) {
    int requests, held, tokens;
    GGML_ASSERT(sscanf(shape, "%d,%d,%d", &requests, &held, &tokens) == 3);
    auto settings       = llama_context_default_params();
    settings.n_ctx      = settings.n_batch = requests * (held + tokens) + 256;
    settings.n_seq_max  = requests;
    settings.n_threads  = settings.n_threads_batch = threads;
    settings.kv_unified = true;
    if (!flash) settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_context * context = llama_init_from_model(model, settings);
    mode = SKIPPED;
    if (held) decode(context, requests, 0, std::vector<llama_token>(held));
    mode    = COUNTED;
    reading = tokens > 1;
    decode(context, requests, held, std::vector<llama_token>(tokens));
    llama_free(context);
}

// The last tokens go one at a time, since writing takes other kernels than reading does.
static double perplexity(llama_model * model, const std::string & text) {
    constexpr int written = 8;
    const llama_vocab * vocabulary = llama_model_get_vocab(model);
    std::vector<llama_token> tokens(text.size());
    tokens.resize(llama_tokenize(vocabulary, text.data(), text.size(), tokens.data(), tokens.size(), false, false));
    auto settings      = llama_context_default_params();
    settings.n_threads = settings.n_threads_batch = 1;
    llama_context * context = llama_init_from_model(model, settings);
    const int last = tokens.size() - 1;
    double surprise = 0;
    for (int start = 0, end = last - written; start < last; start = end++) {
        decode(context, 1, start, { &tokens[start], &tokens[end] });
        for (int at = start; at < end; at++) {
            const float * logits = llama_get_logits_ith(context, at - start);
            double total = 0;
            for (int word = llama_vocab_n_tokens(vocabulary); word--;) total += expf(logits[word] - logits[tokens[at + 1]]);
            surprise += log(total);
        }
    }
    return exp(surprise / last);
}

int main(int, char ** words) {
    llama_log_set([](ggml_log_level level, const char * text, void *) {
        if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
    }, nullptr);
    llama_backend_init();
    llama_model * model = llama_model_load_from_file(words[2], llama_model_default_params());
    GGML_ASSERT(model);
    if (std::string(words[1]) == "perplexity") return printf("%.6f\n", perplexity(model, words[3])) < 0;
    threads = atoi(words[4]);
    count_step(model, std::string(words[3]) == "on", words[5]);
}
