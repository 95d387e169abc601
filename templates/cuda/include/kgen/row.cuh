// The row skeleton: a team of threads takes one slot's row through several passes. Only the first
// goes to the device's memory.
#pragma once

#include "fold.cuh"

namespace kgen {

// If HOLDS, the row is one batch for each thread, and stays in registers. Else later passes find it in the cache.
template <class Op, bool HOLDS> struct Passes {
    using Batch = typename Row<Op>::Batch;

    Team team;
    Row<Op> row;
    bool is_idle;
    Batch first;
    typename Op::template inputs<Batch> held;

    KGEN_DEVICE Passes(const typename Op::Call &call)
        : team(call.width), row(call, team.number), is_idle(team.number >= call.slots.size), first(batch_at(0))
    {
        if constexpr (HOLDS)
            held = Op::fetch(first);
    }

    KGEN_DEVICE Batch batch_at(int64 i) const
    {
        return row.batch(i + team.lane * Op::PACK, team.width * Op::PACK, is_idle ? 0 : row.reach());
    }

    template <class Visit> KGEN_DEVICE void each_batch(Visit visit) const
    {
        if constexpr (HOLDS) {
            visit(first, held);
        } else {
            KGEN_NO_UNROLL for (int64 i = 0; i < row.reach(); i += team.width * Batch::SIZE) {
                const Batch batch = batch_at(i);
                visit(batch, Op::fetch(batch));
            }
        }
    }

    // Every thread gets the fold of the whole row. A pass always commutes.
    template <class Pass, class Known> KGEN_DEVICE typename Pass::state fold(const Known &k) const
    {
        auto all = nothing<Pass>();
        each_batch([&](const Batch &batch, const auto &given) {
            auto own = Pass::init();
            KGEN_UNROLL for (int e = 0; e < Batch::SIZE; e++) {
                const auto next = Pass::apply(own, Pass::element(batch, given, e, k));
                own = batch.has(e) ? next : own;
            }
            all = HOLDS ? Pass::widen(own) : Pass::combine(all, Pass::widen(own));
        });
        return Pass::narrow(fold_team<Pass>(all, team));
    }

    template <class Known> KGEN_DEVICE void write(const Known &k) const
    {
        each_batch([&](const Batch &batch, const auto &given) { Op::write(batch, given, k); });
    }
};

}  // namespace kgen
