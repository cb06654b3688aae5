#include "compiler/frontend/onnx/loops.h"

#include <algorithm>

#include "compiler/graph/control.h"

namespace rlxc::onnx {
namespace {

// Each unrolled trip has kernels of its own, but spares a GPU a wait for the host.
constexpr int64_t kMostUnrolledTrips = 16;
constexpr int64_t kMostUnrolledNodes = 2048;     // Or loops within loops would multiply.
constexpr int64_t kMostTripsOfNecessity = 1024;  // That are unrolled if the loop can be built in no other way.
constexpr int64_t kFirstRows = 16;

std::optional<Dim> known_scalar(Call& c, Tensor x) {
  c.need_equal(x.shape().elements(), 1, "a condition of one element");
  const auto known = c.folder.elements(x);
  return known && known->front().is_constant() ? known->front() : std::optional<Dim>();
}

bool is_true(Call& c, Tensor condition) { return !condition || known_scalar(c, condition).value_or(0) != 0; }

// A condition that says whether two extents are equal.
struct ExtentTest {
  Dim left, right;
  bool is_negated = false;
};

std::optional<ExtentTest> as_extent_test(Call& c, Tensor x) {
  bool is_negated = false;
  for (;; x = x.input(0)) {
    const bool negates = x.is(OpKind::Xor) && constant_value(x.input(1)) == 1;
    if (!negates && !x.is(OpKind::Reshape) && !x.is(OpKind::Broadcast)) break;
    is_negated = is_negated != negates;
  }
  if (!x.is(OpKind::Equal) || x.shape().elements() != 1) return {};
  const auto left = c.folder.elements(x.input(0)), right = c.folder.elements(x.input(1));
  return left && right ? ExtentTest{left->front(), right->front(), is_negated} : std::optional<ExtentTest>();
}

// Which branch runs, if that is known or decides a rank.
std::optional<bool> chosen_branch(Call& c, Tensor condition) {
  if (const std::optional<Dim> known = known_scalar(c, condition)) return *known != 0;
  std::optional<ExtentTest> test = as_extent_test(c, condition);
  if (const auto known = test ? c.presumer.known_equal(test->left, test->right) : std::nullopt) {
    return *known != test->is_negated;
  }
  if (!c.presumer.decides_rank(c.place)) return {};
  if (!test) test = {measure(reshape(condition, {}), {0, 1})[0], 0, true};
  const std::string reason = fmt::format("If '{}': the branch, which decides a rank", c.node.name);
  return c.presumer.decides_equal(test->left, test->right, c.place, reason) != test->is_negated;
}

// Variables are named by the stage in which their loop or branch begins.
struct Variables {
  Graph& graph;
  int stage = graph.stage();

  std::string name(size_t number) const { return fmt::format("variable{}.{}", stage, number); }
  void assign(size_t number, Tensor value) const { assign_variable(name(number), value); }
  Tensor declare(size_t number, DType dtype, const Shape& shape) const {
    return declare_variable(graph, name(number), {dtype, shape});
  }
};

// It gives up if the data decide when to stop, or if the trips that are left would make too many nodes.
std::optional<Results> unroll(Call& c, int64_t trips, std::vector<Tensor> carried, const LoopBody& body,
                              int64_t most_nodes) {
  std::vector<std::vector<Tensor>> collected;
  for (int64_t number = 0; number < trips; ++number) {
    const int nodes_before = c.graph.size();
    const Trip trip = body(extent(c.graph, number), carried);
    if ((c.graph.size() - nodes_before) * (trips - 1 - number) > most_nodes) return {};
    carried = trip.carried;
    collected.resize(trip.collected.size());
    for (size_t i = 0; i < collected.size(); ++i) collected[i].push_back(trip.collected[i]);
    if (is_true(c, trip.goes_on)) continue;
    if (!known_scalar(c, trip.goes_on)) return {};
    break;
  }
  Results results(carried.begin(), carried.end());
  for (const std::vector<Tensor>& rows : collected) results.push_back(stack(rows, 0));
  return results;
}

// Variables are declared before the body that shows what they must hold. So this builds the loop on a guess, and is
// tried again until the body bears that out.
class LoopWriter {
 public:
  LoopWriter(Call& c, const Dim& trips, const std::vector<Tensor>& initial, const LoopBody& body)
      : c_(c), graph_(c.graph), trips_(trips), initial_(initial), body_(body), outer_symbols_(c.graph.symbols) {}

  std::optional<Results> attempt() {
    const Variables variables{graph_};
    const size_t counter_number = initial_.size() + guess_.rows.size();
    for (size_t i = 0; i < initial_.size(); ++i) variables.assign(i, initial_[i]);
    for (size_t i = initial_.size(); const auto& [dtype, shape] : guess_.rows) {
      variables.assign(i++, broadcast(constant(graph_, dtype, {}), Shape{guess_.grows ? 0 : trips_}.append(shape)));
    }
    variables.assign(counter_number, extent(graph_, 0));
    begin_loop(graph_, trips_);
    const Tensor counter = variables.declare(counter_number, DType::I64, {});
    Results results = declare_carried(variables);
    const Trip trip = body_(counter, results);
    if (revise_guess(results, trip)) return {};

    const Dim goes_on = is_true(c_, trip.goes_on) ? 1 : measure(reshape(trip.goes_on, {}), {0, 1})[0];
    const std::vector<Tensor> tables = collect(variables, trip.collected, counter);
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (trip.carried[i] != results[i]) variables.assign(i, trip.carried[i]);
    }
    variables.assign(counter_number, counter + 1);
    end_loop(graph_, goes_on);
    const Dim rows = guess_.grows ? measure(counter)[0] : trips_;
    for (const Tensor table : tables) results.push_back(slice(table, 0, 0, rows));
    return results;
  }

 private:
  struct Guess {
    std::set<std::pair<size_t, int>> changing;  // Carried values, and axes of theirs.
    std::vector<TensorType> rows;               // Of what is collected, with 0 for an extent that only a trip knows.
    bool grows = false;                         // Whether room for that has to be made on the way.
    bool operator==(const Guess&) const = default;
  };

  Results declare_carried(const Variables& variables) {
    Results carried;
    for (size_t i = 0; i < initial_.size(); ++i) {
      Shape shape = initial_[i].shape();
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (guess_.changing.contains({i, axis})) shape[axis] = new_symbol(graph_);
      }
      carried.push_back(variables.declare(i, initial_[i].dtype(), shape));
    }
    return carried;
  }

  bool is_known_before(const Dim& size) const {
    bool is_known = true;
    size.substitute([&](const Dim::Atom& symbol) {
      is_known = is_known && std::ranges::count(outer_symbols_, symbol.name, &Symbol::name) > 0;
      return std::optional<Dim>();
    });
    return is_known;
  }

  bool revise_guess(const std::vector<Tensor>& carried, const Trip& trip) {
    Guess seen{guess_.changing, {}, !trip.collected.empty() && (trips_ == 0 || !is_true(c_, trip.goes_on))};
    for (size_t i = 0; i < carried.size(); ++i) {
      const Tensor before = carried[i], after = trip.carried[i];
      c_.need(before.dtype() == after.dtype() && before.rank() == after.rank(),
              "carried values that keep their type and rank");
      for (int axis = 0; axis < before.rank(); ++axis) {
        if (before.shape()[axis] != after.shape()[axis]) seen.changing.emplace(i, axis);
      }
    }
    for (const Tensor row : trip.collected) {
      TensorType& type = seen.rows.emplace_back(TensorType{row.dtype()});
      for (const Dim& size : row.shape()) type.shape.push_back(is_known_before(size) ? size : 0);
      seen.grows = seen.grows || type.shape != row.shape();
    }
    return std::exchange(guess_, seen) != seen;
  }

  // Writes this trip's row of each table. A table that is full doubles first.
  std::vector<Tensor> collect(const Variables& variables, const std::vector<Tensor>& rows, Tensor counter) {
    const Dim room = guess_.grows ? new_symbol(graph_) : trips_;
    std::vector<Tensor> tables;
    for (const Tensor row : rows) {
      Shape shape = {room};
      for (const Dim& size : row.shape()) {
        shape.push_back(is_known_before(size) ? size : new_symbol(graph_));
        c_.need_equal(min(room, 1) * shape[-1], min(room, 1) * size, "scan outputs of one shape in every trip");
      }
      tables.push_back(variables.declare(initial_.size() + tables.size(), row.dtype(), shape));
    }
    if (guess_.grows) {
      begin_loop(graph_, measure(equal(counter, number(counter, room)), {0, 1})[0]);
      for (size_t i = 0; i < rows.size(); ++i) {
        const Shape larger = Shape{room * 2 + kFirstRows}.append(rows[i].shape());
        variables.assign(initial_.size() + i, pad(tables[i], like(tables[i], 0),
                                                  {.shape = larger, .starts = Shape::filled(larger.rank(), 0)}));
      }
      end_loop(graph_);
    }
    for (size_t i = 0; i < rows.size(); ++i) update(tables[i], insert_axis(rows[i], 0), counter);
    return tables;
  }

  Call& c_;
  Graph& graph_;
  Dim trips_;
  const std::vector<Tensor>& initial_;
  const LoopBody& body_;
  std::vector<Symbol> outer_symbols_;
  Guess guess_;
};

}  // namespace

Results run_loop(Call& c, const Dim& most_trips, const std::vector<Tensor>& initial, const LoopBody& body) {
  const Graph before = c.graph;
  const auto start_over = [&] {
    c.graph = before;
    c.folder.forget_from(before.size());
  };
  const auto write_loop = [&] {
    for (LoopWriter writer(c, most_trips, initial, body);; start_over()) {
      if (const std::optional<Results> results = writer.attempt()) return *results;
    }
  };
  const int64_t trips = most_trips.offset();
  if (!most_trips.is_constant() || trips <= 0 || trips > kMostTripsOfNecessity) return write_loop();
  if (trips <= kMostUnrolledTrips) {
    const std::optional<Results> results =
        unroll(c, trips, initial, body, c.is_trained ? INT64_MAX : kMostUnrolledNodes);
    if (results) return *results;
  }
  try {
    start_over();
    return write_loop();
  } catch (const Error&) {
    // The body may need its counter as a constant, change a rank, or grow a sequence.
    start_over();
    if (const std::optional<Results> results = unroll(c, trips, initial, body, INT64_MAX)) return *results;
    throw;
  }
}

Results run_branch(Call& c, Tensor condition, const std::function<Results(bool)>& branch) {
  if (const std::optional<bool> chosen = chosen_branch(c, condition)) return branch(*chosen);
  const Variables variables{c.graph};
  const Dim holds = measure(reshape(condition, {}), {0, 1})[0];
  const auto build = [&](bool side) {
    begin_loop(c.graph, side ? holds : 1 - holds);
    Results results = branch(side);
    for (size_t i = 0; i < results.size(); ++i) variables.assign(i, results[i]);
    end_loop(c.graph);
    return results;
  };
  const Results then = build(true), otherwise = build(false);
  std::map<std::string, Dim> either;  // Extents that are equal within each branch stay equal.
  Results results;
  for (size_t i = 0; i < then.size(); ++i) {
    if (then[i].dtype() != otherwise[i].dtype()) {
      throw Error("its branches give {} and {}, and which one runs is only known when the model does",
                  then[i].node().type, otherwise[i].node().type)
          .fix("pin the extents that its condition depends on with --dim, or give both one type");
    }
    if (then[i].rank() != otherwise[i].rank()) c.presumer.restart_deciding_rank(c.place);
    Shape shape = then[i].shape();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == otherwise[i].shape()[axis]) continue;
      const auto [entry, is_new] = either.try_emplace(to_string(Shape{shape[axis], otherwise[i].shape()[axis]}));
      if (is_new) entry->second = new_symbol(c.graph);
      shape[axis] = entry->second;
    }
    results.push_back(variables.declare(i, then[i].dtype(), shape));
  }
  return results;
}

Tensor entry_at(Call& c, Tensor x, Tensor counter) {
  const auto known = c.folder.elements(counter);
  return known ? entry(x, 0, known->front()) : gather(x, counter, 0);
}

}  // namespace rlxc::onnx
