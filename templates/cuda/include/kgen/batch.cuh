// What one thread has in flight along B. All of a batch's loads are issued before any is waited for.
#pragma once

#include "layout.cuh"

namespace kgen {

// K packs of N elements of a row, numbered in the order of the visit. Some may lie outside the row.
template <int OPERANDS, int K, int N, bool REVERSE> struct Batch {
    static constexpr int PACKS = K, PACK = N, SIZE = K * N, DIRECTION = REVERSE ? -1 : 1;

    // One operand's elements.
    template <class T> struct Items {
        Pack<T, N> packs[K];

        static KGEN_DEVICE int within(int e) { return REVERSE ? N - 1 - e % N : e % N; }
        KGEN_DEVICE T operator[](int e) const { return packs[e / N].item[within(e)]; }
        KGEN_DEVICE void set(int e, T item) { packs[e / N].item[within(e)] = item; }
    };

    const Layout<OPERANDS> &range;
    Places<OPERANDS> row, places;  // of the row's start, and of element 0
    int64 origin;                  // the index of element 0
    int step;                      // from pack to pack
    int from, to;                  // the offsets from element 0 that are inside
    bool is_linear;                // it lies along one axis

    // It starts at position `first` of the visit, which may be up to a pack early, and stops before `end`.
    KGEN_DEVICE Batch(const Layout<OPERANDS> &range, Places<OPERANDS> row, int64 first, int step, int64 end)
        : range(range), row(row), origin(REVERSE ? range.size - 1 - first : first), step(step),
          from(first < 0 ? int(-first) : 0), to(int(maximum(minimum(end - first, int64(offset(SIZE - 1) + 1)), 0ll))),
          is_linear(true)
    {
        const Axis<OPERANDS> &inner = range.axis[0];
        if (range.ndim == 1) {
            places = inner.moved(row, origin);
        } else {
            const uint64 start = to ? origin : 0;
            is_linear = inner.divide(start) == inner.divide(start + DIRECTION * (to - 1));
            places = range.locate(row, start);
        }
    }

    KGEN_DEVICE int offset(int e) const { return e / N * step + e % N; }
    KGEN_DEVICE int64 index(int e) const { return origin + DIRECTION * offset(e); }
    KGEN_DEVICE bool has(int e) const { return (e >= N || e >= from) && offset(e) < to; }
    KGEN_DEVICE bool has_all(int first, int count) const { return has(first) && has(first + count - 1); }

    template <class T> KGEN_DEVICE Items<T> read(int k) const
    {
        Items<T> items = {};
        walk<T>(
            k, [&](int p, char *at) { items.packs[p] = load<T, N>(at); },
            [&](int e, char *at) { items.set(e, load<T, 1>(at).item[0]); });
        return items;
    }

    template <class T> KGEN_DEVICE void write(int k, const Items<T> &items) const
    {
        walk<T>(
            k, [&](int p, char *at) { store(at, items.packs[p]); },
            [&](int e, char *at) { store<T, 1>(at, {items[e]}); });
    }

    // Moves operand k a pack at a time where it is dense and aligned, and elsewhere an element at a time.
    template <class T, class MovePack, class MoveOne> KGEN_DEVICE void walk(int k, MovePack pack, MoveOne one) const
    {
        const int64 stride = range.axis[0].stride[k], gap = DIRECTION * step * (N == 1 ? stride : int64(sizeof(T)));
        char *const lowest = places.at[k] - (REVERSE ? (N - 1) * sizeof(T) : 0);
        const bool is_packed = is_linear && (N == 1 || (stride == sizeof(T) && is_aligned<T, N>(lowest)));
        if (is_packed && has_all(0, SIZE)) {
            KGEN_UNROLL for (int p = 0; p < K; p++)
                pack(p, lowest + p * gap);
        } else if (is_linear) {
            KGEN_UNROLL for (int p = 0; p < K; p++) {
                if (is_packed && has_all(p * N, N))
                    pack(p, lowest + p * gap);
                else if (N > 1 && offset(p * N) < to)
                    KGEN_UNROLL for (int e = p * N; e < p * N + N; e++)
                        if (has(e))
                            one(e, places.at[k] + DIRECTION * offset(e) * stride);
            }
        } else {
            char *at[SIZE];  // in local memory, which keeps this rare path short
            KGEN_NO_UNROLL for (int e = 0; e < SIZE; e++)
                at[e] = has(e) ? range.locate(row, uint64(index(e))).at[k] : nullptr;
            KGEN_UNROLL for (int e = 0; e < SIZE; e++)
                if (at[e])
                    one(e, at[e]);
        }
    }
};

// These spare the generated code some of C++'s ceremony.
template <class T, class B> using Items = typename B::template Items<T>;
template <class T, class B> KGEN_DEVICE Items<T, B> load(const B &batch, int k) { return batch.template read<T>(k); }

}  // namespace kgen
