"""The compiled operations that vLLM's standalone CPU runner calls."""

import torch
import torch.nn.functional as F
from vllm import _cpu_ops
from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    """vLLM loads this module by this name, which puts the operations below in place."""


def op(function):
    assert hasattr(_cpu_ops, function.__name__)
    setattr(_cpu_ops, function.__name__, function)


def spans(requests, starts):
    starts = starts.tolist()
    return zip(requests.tolist(), starts, starts[1:], strict=False)


def slots_of(table, positions, size):
    return table[positions // size].long() * size + positions % size


def encoder_slots(starts, positions, table, slots, size):
    for row, a, b in spans(torch.arange(len(table)), starts):
        slots[a:b] = slots_of(table[row], positions[a:b], size)


torch.ops._C.init_cpu_memory_env = lambda nodes: None
torch.ops._C.compute_slot_mapping_kernel_impl = encoder_slots


@op
def gather_block_table_cpu(table, out, requests, counts, rows):
    for row, r in enumerate(requests.tolist()):
        out[row, : counts[r]] = table[r, : counts[r]]


@op
def compute_slot_mapping_cpu(table, slots, requests, starts, positions, size, enabled, pad):
    slots.fill_(pad)
    for r, a, b in spans(requests, starts) if enabled else ():
        slots[a:b] = slots_of(table[r], positions[a:b], size)


@op
def prepare_prefill_inputs_cpu(ids, following, requests, starts, tokens, prefill, computed):
    for r, a, b in spans(requests, starts):
        if (done := int(computed[r])) < prefill[r]:
            end = done + b - a
            ids[a:b] = tokens[r, done:end]
            following[..., r] = tokens[r, end] if end < prefill[r] else 0


@op
def prepare_pos_seq_lens_cpu(requests, starts, computed, positions, lengths):
    lengths.zero_()
    for row, (r, a, b) in enumerate(spans(requests, starts)):
        lengths[row] = computed[r] + b - a
        positions[a:b] = torch.arange(b - a) + computed[r]


@op
def combine_sampled_and_draft_tokens_cpu(ids, requests, last, starts, lengths, prefill, *_):
    for row, (r, _, b) in enumerate(spans(requests, starts)):
        if lengths[row] > prefill[r]:
            ids[b - 1] = last[r].item()
    return starts[1 : len(requests) + 1].long() - 1


@op
def post_update_cpu(
    requests, computed, last, bins, sampled, count, rejected, starts, tokens, total
):
    for row, r in enumerate(requests.tolist()):
        if r < 0:
            continue
        for token in sampled[row, : count[row]].tolist():
            last[r] = tokens[r, total[r]] = token
            total[r] += 1
            if bins is not None:
                bins[r, token] += 1
        computed[r] += (0 if starts is None else starts[row + 1] - starts[row]) - rejected[row]


@op
def gumbel_sample_cpu(logits, requests, temperatures, seeds, positions, divide, *_):
    chosen = []
    for scores, r, position in zip(logits, requests.tolist(), positions.tolist(), strict=False):
        if heat := float(temperatures[r]):
            random = torch.Generator().manual_seed(hash((int(seeds[r]), position)))
            noise = torch.empty(len(scores)).exponential_(generator=random).log()
            scores = scores / (heat if divide else 1) - noise
        chosen.append(scores.argmax())
    return torch.stack(chosen)


@op
def apply_logit_bias_cpu(
    logits, requests, positions, n_ok, ok, n, ids, bias, least, n_stop, _, stop, __
):
    for scores, r, position in zip(logits, requests.tolist(), positions.tolist(), strict=False):
        if n_ok[r]:
            scores += torch.full_like(scores, -torch.inf).index_fill(0, ok[r, : n_ok[r]].long(), 0)
        scores[ids[r, : n[r]].long()] += bias[r, : n[r]]
        if position + 1 < least[r]:
            scores[stop[r, : n_stop[r]].long()] = -torch.inf


@op
def cpu_attn_get_scheduler_metadata(**_):
    return None


@op
def cpu_attn_reshape_and_cache(key, value, keys, values, slots, *_, **__):
    (kept,) = torch.where(slots >= 0)
    block, offset = slots[kept] // keys.shape[2], slots[kept] % keys.shape[2]
    keys[block, :, offset], values[block, :, offset] = key[kept], value[kept]


@op
def cpu_attention_with_kv_cache(
    query,
    key_cache,
    value_cache,
    output,
    query_start_loc,
    seq_lens,
    scale,
    causal,
    block_table,
    sliding_window,
    alibi_slopes,
    softcap,
    s_aux,
    **_,
):
    assert (sliding_window, alibi_slopes, softcap, s_aux) == (-1, None, 0, None)
    for row, (length, a, b) in enumerate(spans(seq_lens, query_start_loc)):
        blocks = block_table[row, : -(-length // key_cache.shape[2])].long()
        k, v = (
            c[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
            for c in (key_cache, value_cache)
        )
        mask = torch.ones(b - a, length, dtype=torch.bool).tril(length - b + a) if causal else None
        q = query[a:b].transpose(0, 1)[None]
        found = F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)
        output[a:b] = found[0].transpose(0, 1)
