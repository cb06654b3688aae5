// Einsum, as a matmul for each operand after the first.

#include <algorithm>
#include <cctype>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

// A letter, or for an axis of the ellipsis its position from the end, which is negative.
using Labels = Ints;

bool has_label(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Term {
  Tensor x;
  Labels labels;

  Ints axes(const Labels& wanted) const {
    Ints found;
    for (const int64_t label : wanted) found.push_back(std::ranges::find(labels, label) - labels.begin());
    return found;
  }
  Shape extents(const Labels& wanted) const { return x.shape().pick(axes(wanted)); }
  Tensor ordered(const Labels& order) const { return transpose(x, axes(order)); }
};

// `ellipsis` gives the number of axes that "..." stands for, from the number of letters.
Labels parse_labels(Call& c, std::string text, const std::function<int64_t(int64_t)>& ellipsis) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  c.need(std::ranges::all_of(text, [](unsigned char letter) { return letter < 128 && std::isalpha(letter); }),
         "an equation of letters, with at most one ellipsis in each term");
  Labels labels(text.begin(), text.end());
  if (dots == std::string::npos) return labels;
  const Labels covered = count_up(-ellipsis(std::ssize(text)), 0);
  labels.insert(labels.begin() + static_cast<ptrdiff_t>(dots), covered.begin(), covered.end());
  return labels;
}

// Where a label is repeated, only the diagonal counts.
Term without_repeats(Call& c, Term term) {
  for (const int64_t label : Labels(term.labels)) {
    while (std::ranges::count(term.labels, label) > 1) {
      for (int pair = 0; pair < 2; ++pair) {
        const int64_t axis = term.axes({label})[0];
        term.x = move_axis(term.x, axis, term.x.rank() - 1);
        term.labels.erase(term.labels.begin() + axis);
      }
      const Shape shape = term.x.shape();
      c.need_equal(shape[-1], shape[-2], "one extent for each label");
      const Tensor flat = reshape(term.x, shape.drop_back(2).append({shape[-1] * shape[-2]}));
      term.x = gather(flat, iota(c.graph, {shape[-1]}, 0) * (shape[-1] + 1), flat.rank() - 1);
      term.labels.push_back(label);
    }
  }
  return term;
}

// Sums over the other labels.
Term keeping(const Term& term, const std::function<bool(int64_t)>& is_kept) {
  Labels kept, summed;
  for (const int64_t label : term.labels) (is_kept(label) ? kept : summed).push_back(label);
  return {reshape(reduce(term.x, OpKind::Add, term.axes(summed)), term.extents(kept)), kept};
}

Term contract(Call& c, Term a, Term b, const Labels& needed) {
  for (const int64_t label : a.labels) {
    if (!has_label(b.labels, label)) continue;
    const auto joint = c.presumer.joint_extent(a.extents({label}).append(b.extents({label})), "einsum");
    if (!joint) continue;
    for (Term* term : {&a, &b}) term->x = c.presumer.stretch(term->x, term->axes({label})[0], *joint);
  }
  // An extent of 1 broadcasts against the other term's.
  const auto prepared = [&](const Term& term, const Term& other) {
    return keeping(term, [&](int64_t label) {
      if (!has_label(other.labels, label)) return has_label(needed, label);
      return term.extents({label})[0] != 1 || other.extents({label})[0] == 1;
    });
  };
  a = prepared(a, b);
  b = prepared(b, a);
  a = prepared(a, b);
  Labels batch, rows, depth, columns;
  for (const int64_t label : a.labels) {
    (!has_label(b.labels, label) ? rows : has_label(needed, label) ? batch : depth).push_back(label);
  }
  std::ranges::copy_if(b.labels, std::back_inserter(columns),
                       [&](int64_t label) { return !has_label(a.labels, label); });
  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    return reshape(term.ordered(joined(joined(batch, down), across)),
                   term.extents(batch).append({term.extents(down).elements(), term.extents(across).elements()}));
  };
  const Tensor left = matrices(a, rows, depth), right = matrices(b, depth, columns);
  const Tensor y = depth.empty() ? left * right : matmul(left, right);
  return {reshape(y, y.shape().drop_back(2).append(a.extents(rows)).append(b.extents(columns))),
          joined(joined(batch, rows), columns)};
}

}  // namespace

Results einsum(Call& c) {
  std::string equation(c.text("equation", ""));
  std::erase(equation, ' ');
  const size_t arrow = std::min(equation.find("->"), equation.size());
  std::vector<Term> terms;
  Labels all;
  for (size_t start = 0; start <= arrow;) {
    const size_t end = std::min(equation.find(',', start), arrow);
    const Tensor x = c[terms.size()];
    const Labels labels = parse_labels(c, equation.substr(start, end - start), [&](int64_t n) { return x.rank() - n; });
    c.need(std::ssize(labels) == x.rank(), "a label for each axis");
    all = joined(all, labels);
    terms.push_back(without_repeats(c, {x, labels}));
    start = end + 1;
  }
  c.need(terms.size() == c.inputs.size(), "a term for each input");

  const std::set<int64_t> distinct(all.begin(), all.end());
  Labels result;
  std::ranges::copy_if(distinct, std::back_inserter(result),
                       [&](int64_t label) { return label < 0 || std::ranges::count(all, label) == 1; });
  if (arrow < equation.size()) {
    const int64_t covered = std::ranges::count_if(distinct, [](int64_t label) { return label < 0; });
    result = parse_labels(c, equation.substr(arrow + 2), [&](int64_t /*letters*/) { return covered; });
  }
  const auto is_valid = [&](int64_t label) {
    return distinct.contains(label) && std::ranges::count(result, label) == 1;
  };
  c.need(std::ranges::all_of(result, is_valid), "distinct result labels that its inputs have");

  Term total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later) needed = joined(needed, terms[later].labels);
    total = contract(c, total, terms[i], needed);
  }
  return keeping(total, [&](int64_t label) { return has_label(result, label); }).ordered(result);
}

}  // namespace rlxc::onnx
