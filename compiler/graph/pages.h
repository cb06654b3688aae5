#pragma once

// Sequences that share their memory. A pool of [pages, ..., rows, ...] and an i64 table of [batch, columns] stand for a
// tensor of [batch, ..., columns * rows, ...], in which each sequence's pages follow one another along one axis.
// `paged` reads that tensor, and `update` can write it. State of a fixed size is a table with one column.
//
// An entry says how far its page lies from the entry's own place in the table. So zeros, which a setting holds until it
// is set, give each sequence pages of its own. A page outside the pool is taken to be the last. Sequences may share a
// page that none of them writes.

#include "compiler/graph/infer.h"
#include "compiler/graph/reference.h"

namespace rlxc {

Shape paged_shape(const Shape& pool, const Shape& table, int64_t axis);

Tensor paged(Tensor pool, Tensor table, int64_t axis);
// The pool, with each sequence's `values` written from its own position.
Tensor update_pages(Tensor pool, Tensor table, Tensor values, Tensor positions, UpdateAttrs attrs);

Infer infer_paged;
Reference eval_paged;
int64_t page_at(const ExactArray& table, int64_t pages, int64_t sequence, int64_t column);

}  // namespace rlxc
