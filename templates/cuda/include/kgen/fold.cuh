// What the reduce, scan and row skeletons share.
//
// A slot is one (a, c) of an (A, B, C) view, and its row is its elements along B. A row is cut into
// chunks where there are too few slots to fill the device. `Op::state` is what threads fold a few
// elements in, and `Op::total` what those are combined in.
#pragma once

#include "batch.cuh"
#include "lanes.cuh"

namespace kgen {

template <int OPERANDS> struct FoldCall {
    static constexpr int COUNT = OPERANDS;

    Places<OPERANDS> data;
    int64 width;         // threads that share a row or a chunk: a power of two up to BLOCK; but see reduce_columns
    int64 lead;          // if not 0, one more than the number of a dense operand whose packs are to be aligned
    int64 chunks;        // of a row
    int64 chunk_length;  // the most that a chunk has
    int64 interleaved;   // chunk k of columns has every `chunks`th element from k on
    void *partials;      // totals, by slot and then by chunk
    const void *earlier;  // for a merge, the partials of the launch before
    int64 earlier_chunks;
    uint32 *tickets;  // how many a look-back has handed out
    Layout<OPERANDS> slots, range;
};

// A slot's elements, to be taken K packs of N at a time.
template <class Op, int K = Op::PACKS, int N = Op::PACK> struct Row {
    using Batch = kgen::Batch<Op::Call::COUNT, K, N, Op::REVERSE>;

    const typename Op::Call &call;
    Places<Op::Call::COUNT> start;
    int early = 0;  // the visit starts this many elements before the row, where a pack of the lead does

    // A thread past the last slot gets the first, and must neither read nor write it.
    KGEN_DEVICE Row(const typename Op::Call &call, int64 slot)
        : call(call), start(call.slots.locate(call.data, uint64(slot < call.slots.size ? slot : 0)))
    {
        KGEN_UNROLL for (int k = 0; k < Op::Call::COUNT; k++)
            if (N > 1 && call.lead == k + 1) {
                const uint32 position = uint32(uint64(start.at[k])) >> exponent_of(int(call.range.axis[0].stride[k]));
                early = (Op::REVERSE ? 0 - position - uint32(call.range.size) : position) % N;
            }
    }

    // How long a visit may be. It is the same for every row, so that a warp's lanes keep together.
    KGEN_DEVICE int64 reach() const { return call.range.size + (call.lead ? N - 1 : 0); }

    // From position `first` of the visit up to `end`.
    KGEN_DEVICE Batch batch(int64 first, int step, int64 end) const
    {
        return Batch(call.range, start, first - early, step, minimum(end - early, call.range.size));
    }
};

// Which slot and chunk the nth piece of work has. Neighbours have neighbouring slots, which makes
// loads across C coalesce.
struct Share {
    int64 slot, chunk = 0;

    KGEN_DEVICE Share(int64 n, int64 slots) : slot(n)
    {
        if (n >= slots)
            slot = n % slots, chunk = n / slots;
    }
};

// `read(e)` gives the state of element e. Those that the batch lacks are passed over.
template <class Op, class B, class Read> KGEN_DEVICE typename Op::state fold_items(const B &batch, Read read)
{
    auto all = Op::init();
    if (batch.has_all(0, B::SIZE)) {
        all = read(0);
        KGEN_UNROLL for (int e = 1; e < B::SIZE; e++)
            all = Op::append(all, read(e));
    } else {
        KGEN_UNROLL for (int e = 0; e < B::SIZE; e++) {
            if (e % B::PACK == 0 && batch.offset(e) >= batch.to)
                break;
            if (batch.has(e))
                all = Op::apply(all, read(e));
        }
    }
    return all;
}

template <class Op, class B> KGEN_DEVICE typename Op::total fold_batch(const B &batch)
{
    const auto given = Op::fetch(batch);
    return Op::widen(fold_items<Op>(batch, [&](int e) { return Op::element(batch, given, e); }));
}

// One thread folds a chunk of one slot.
template <class Op> KGEN_DEVICE typename Op::total fold_column(const typename Op::Call &call, Share share)
{
    const Row<Op, BAND, 1> row(call, share.slot);
    const int step = call.interleaved ? int(call.chunks) : 1;
    const int64 first = share.chunk * (call.interleaved ? 1 : call.chunk_length);
    const int64 end = minimum(call.range.size, first + call.chunk_length * step);
    auto all = nothing<Op>();
    KGEN_NO_UNROLL for (int64 i = first; i < end; i += BAND * step)
        all = Op::combine(all, fold_batch<Op>(row.batch(i, step, end)));
    return all;
}

}  // namespace kgen
