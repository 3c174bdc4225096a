// Sorting and searching along the rows of a matrix. python/loopgrad/ops/ordering.py has the calls.
//
// Keys are ordered as in NumPy's stable sort: NaN comes last, and equal keys keep their order. The
// data of each function are a `KeyType` and the widest vectors to use, in bytes.
#include "Ordering/Quicksort.h"
#include "Runtime/Foreign.h"

namespace loopgrad::ordering {
namespace {

enum class KeyType { float64, float32, int64, int32 };

/// The least keys that are worth a task: to sort, and to read once.
constexpr int64_t sortedPerTask = 2048, scannedPerTask = 16384;

const InstructionSet &widestUpTo([[maybe_unused]] int64_t bytes) {
#ifdef __x86_64__
  if (bytes >= 64 && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return avx512;
  if (bytes >= 32 && __builtin_cpu_supports("avx2"))
    return avx2;
#endif
  return baseline;
}

template <typename Body>
void inParallel(Call *call, int64_t count, Body body) {
  if (count == 1)
    return body(0);
  Task task = [](void *captures, int64_t k, void *) { (*static_cast<Body *>(captures))(k); };
  call->services.parallel(call, task, &body, count);
}

/// An array of a call's frame.
template <typename Element>
struct Matrix {
  Element *data;
  int64_t rows, length;

  explicit Matrix(const Slot *slots)
      : data(static_cast<Element *>(slots[0].pointer)), rows(slots[1].integer),
        length(slots[2].integer) {}

  /// A matrix of one row stands for any number of them.
  Range<Element> operator[](int64_t row) const {
    Element *begin = data + (rows == 1 ? 0 : row * length);
    return {begin, begin + length};
  }
};

template <typename Key>
class Rows {
  using Keys = Range<Key>;
  using Source = Range<const Key>;
  using Places = Range<int64_t>;

public:
  Rows(Call *call, const InstructionSet &set, const Slot *frame)
      : call(call), keys(frame), rest(frame + 3), plain{set}, packed{set},
        positionBits(bitWidth(keys.length)), positions((int64_t(1) << positionBits) - 1) {}

  /// (keys) -> (sorted)
  void sort() const {
    Matrix<Key> sorted(rest);
    inBlocks(sortedPerTask, [&](int64_t row, int64_t end) {
      Specials has = plain.kernels.copy(keys[row].begin, sorted[row].begin, size(row, end));
      for (; row < end; ++row) {
        Keys numbers = has.nan ? withNansLast(keys[row], sorted[row]) : sorted[row];
        if (has.nan || keys.length > plain.kernels.networkSize)
          sortRow(plain, numbers);
        else // In place, each row's loads would wait for the masked stores of the row before.
          plain.kernels.network(keys[row].begin, numbers.begin, keys.length);
        if (has.negativeZero) {
          auto [begin, end] = std::equal_range(numbers.begin, numbers.end, Key(0));
          restoreZeros(keys[row], {begin, end});
        }
      }
    });
  }

  /// (keys, rising ranks) -> (partitioned)
  void partition() const {
    Matrix<const int64_t> ranks(rest);
    Matrix<Key> found(rest + 3);
    inBlocks(sortedPerTask, [&](int64_t row, int64_t end) {
      Specials has = plain.kernels.copy(keys[row].begin, found[row].begin, size(row, end));
      for (; row < end; ++row) {
        Keys numbers = has.nan ? withNansLast(keys[row], found[row]) : found[row];
        plain.selectEach(numbers, numbers.begin, ranks[row], [](Keys, Keys done) { return done; });
        if (has.negativeZero)
          restoreZeros(keys[row], numbers);
      }
    });
  }

  /// (keys) -> (positions)
  void argsort() const {
    inPackedRows(Matrix<int64_t>(rest), [&](int64_t row, Places places, bool isExact) {
      sortRow(packed, places);
      if (!isExact)
        breakTies(keys[row], places);
    });
  }

  /// (keys, rising ranks) -> (positions)
  void argpartition() const {
    Matrix<const int64_t> ranks(rest);
    inPackedRows(Matrix<int64_t>(rest + 3), [&](int64_t row, Places places, bool isExact) {
      packed.selectEach(places, places.begin, ranks[row], [&](Places all, Places placed) {
        return isExact ? placed : withTies(keys[row], all, placed);
      });
    });
  }

  /// (keys) -> (a position for each row)
  void argmax() const { extrema(plain.kernels.argmax); }
  void argmin() const { extrema(plain.kernels.argmin); }

private:
  int64_t size(int64_t row, int64_t end) const { return (end - row) * keys.length; }

  /// Calls `body(row, end)` for blocks of rows with about this many keys.
  template <typename Body>
  void inBlocks(int64_t wanted, Body body) const {
    if (!keys.rows || !keys.length)
      return;
    int64_t blocks = std::clamp<int64_t>(size(0, keys.rows) / wanted, 1, keys.rows);
    int64_t each = (keys.rows + blocks - 1) / blocks;
    inParallel(call, (keys.rows + each - 1) / each,
               [&](int64_t k) { body(k * each, std::min(keys.rows, (k + 1) * each)); });
  }

  /// The only row of a matrix is cut into parts for the threads, by rounds of partitions.
  template <typename Item>
  void sortRow(const Quicksort<Item> &quicksort, Range<Item> items) const {
    if (items.size() > quicksort.kernels.networkSize && std::is_sorted(items.begin, items.end))
      return;
    if (keys.rows > 1 || call->threads == 1 || items.size() < 4 * sortedPerTask)
      return quicksort.sort(items);
    Range<Item> parts[256] = {items};
    int64_t count = 1;
    for (; count < std::min(4 * call->threads, 256); count *= 2)
      inParallel(call, count, [&](int64_t k) {
        Range<Item> part = parts[k], middle = {part.end, part.end};
        if (part.size() >= sortedPerTask)
          middle = quicksort.split(part, part.size() / 2);
        parts[k] = {part.begin, middle.begin};
        parts[k + count] = {middle.end, part.end};
      });
    inParallel(call, count, [&](int64_t k) { quicksort.sort(parts[k]); });
  }

  /// Copies a row so that its NaNs come last, in their order. Returns the numbers.
  static Keys withNansLast(Source from, Keys to) {
    Key *numbers = to.begin, *nans = to.end;
    for (const Key *next = from.begin; next != from.end; ++next) {
      Key key = *numbers = nans[-1] = *next;
      numbers += key == key;
      nans -= key != key;
    }
    std::reverse(nans, to.end);
    return {to.begin, numbers};
  }

  /// Gives the zeros among some keys the signs of a row's zeros, in their order.
  static void restoreZeros(Source from, Keys to) {
    while ((to.begin = std::find(to.begin, to.end, Key(0))) != to.end) {
      Key *end = std::find_if(to.begin, to.end, [](Key key) { return key != 0; });
      for (; to.begin != end; ++from.begin) { // A branch on each key could not be predicted.
        *to.begin = *from.begin;
        to.begin += *from.begin == 0;
      }
    }
  }

  /// Calls `arrange(row, places, isExact)` on each row's packed keys, and then leaves positions.
  template <typename Arrange>
  void inPackedRows(Matrix<int64_t> found, Arrange arrange) const {
    inBlocks(sortedPerTask, [&](int64_t first, int64_t end) {
      for (int64_t row = first; row < end; ++row) {
        int dropped =
            plain.kernels.pack(keys[row].begin, found[row].begin, keys.length, positionBits);
        arrange(row, found[row], !dropped);
      }
      std::for_each(found[first].begin, found[end - 1].end,
                    [mask = positions](int64_t &place) { place &= mask; });
    });
  }

  /// Sorts each run of sorted places whose keys have the same leading bits, by their other bits.
  void breakTies(Source source, Places places) const {
    auto areTied = [mask = positions](int64_t a, int64_t b) { return (a ^ b) <= mask; };
    auto number = [&](int64_t place) { return ordinal(source.begin[place & positions]); };
    while ((places.begin = std::adjacent_find(places.begin, places.end, areTied)) != places.end) {
      Places run = {places.begin, places.begin};
      int64_t lowest = INT64_MAX, highest = INT64_MIN;
      for (; run.end != places.end && areTied(*run.begin, *run.end); ++run.end) {
        lowest = std::min(lowest, number(*run.end));
        highest = std::max(highest, number(*run.end));
      }
      places.begin = run.end;
      if (lowest == highest)
        continue;
      Packing packing(lowest, highest, positionBits);
      for (int64_t *place = run.begin; place != run.end; ++place)
        *place = packing.packed(number(*place), *place & positions);
      packed.sort(run);
      if (packing.dropped)
        breakTies(source, run);
    }
  }

  /// Widens the sorted middle of some places by those that are tied with its ends, and sorts that.
  Places withTies(Source source, Places all, Places placed) const {
    int64_t lowest = *placed.begin & ~positions, highest = placed.end[-1] | positions;
    Places wider = {all.begin + packed.kernels.below(all.begin, placed.begin - all.begin, lowest),
                    placed.end + packed.kernels.upTo(placed.end, all.end - placed.end, highest)};
    packed.sort({wider.begin, placed.begin});
    packed.sort({placed.end, wider.end});
    breakTies(source, wider);
    return wider;
  }

  void extrema(int64_t (*position)(const Key *, int64_t)) const {
    int64_t *found = static_cast<int64_t *>(rest[0].pointer);
    if (keys.rows != 1 || keys.length < 2 * scannedPerTask)
      return inBlocks(scannedPerTask, [&](int64_t row, int64_t end) {
        for (; row < end; ++row)
          found[row] = position(keys[row].begin, keys.length);
      });
    constexpr int64_t mostParts = 256;
    int64_t places[mostParts];
    Key winners[mostParts];
    int64_t parts =
        std::min<int64_t>({keys.length / scannedPerTask / 2 * 2, mostParts, 2 * call->threads});
    inParallel(call, parts, [&](int64_t k) {
      int64_t start = keys.length * k / parts, end = keys.length * (k + 1) / parts;
      places[k] = start + position(keys.data + start, end - start);
      winners[k] = keys.data[places[k]];
    });
    *found = places[position(winners, parts)];
  }

  Call *call;
  Matrix<const Key> keys;
  const Slot *rest;
  Quicksort<Key> plain;
  Quicksort<int64_t> packed;
  int positionBits;
  int64_t positions; // The bits of a packed key that hold its position.
};

/// Runs `method(rows)` for the type of the call's keys.
template <typename Method>
const char *onRows(Call *call, const Slot *data, const Slot *frame, Method method) {
  const InstructionSet &set = widestUpTo(data[1].integer);
  switch (KeyType(data[0].integer)) {
  case KeyType::float64:
    method(Rows<double>(call, set, frame));
    break;
  case KeyType::float32:
    method(Rows<float>(call, set, frame));
    break;
  case KeyType::int64:
    method(Rows<int64_t>(call, set, frame));
    break;
  case KeyType::int32:
    method(Rows<int32_t>(call, set, frame));
  }
  return nullptr;
}

#define REGISTER(name)                                                                             \
  const Registration name(#name, [](Call *call, const Slot *data, Slot *frame) {                   \
    return onRows(call, data, frame, [](const auto &rows) { rows.name(); });                       \
  })

REGISTER(sort);
REGISTER(partition);
REGISTER(argsort);
REGISTER(argpartition);
REGISTER(argmax);
REGISTER(argmin);

/// (mask) -> (positions), both vectors
const Registration nonzero("nonzero", [](Call *, const Slot *data, Slot *frame) -> const char * {
  int64_t *to = static_cast<int64_t *>(frame[2].pointer), room = frame[3].integer;
  const uint8_t *mask = static_cast<uint8_t *>(frame[0].pointer);
  int64_t found = widestUpTo(data[1].integer).nonzero(mask, frame[1].integer, to, room);
  std::fill(to + found, to + room, 0);
  return nullptr;
});

} // namespace
} // namespace loopgrad::ordering
