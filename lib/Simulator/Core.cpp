#include "Simulator/Core.h"

#include <algorithm>
#include <cmath>
#include <deque>

namespace loopgrad::simulator {
namespace {

constexpr int flagIds = 8;
constexpr size_t queueDepth = 64;
constexpr int64_t stepsPerPoll = 1 << 12;

void learn(Knowledge &known, const Knowledge &other) {
  for (int pipe = 0; pipe < pipeCount; ++pipe)
    known[pipe] = std::max(known[pipe], other[pipe]);
}

} // namespace

class Core {
public:
  Core(Simulator &machine, const Launch &launch, int64_t number, Usage &usage)
      : machine(machine), launch(launch), number(number), usage(usage),
        registers(launch.program.registers),
        bandwidth(std::min<double>(machine.rates.coreBandwidth,
                                   double(machine.rates.totalBandwidth) / launch.cores)) {
    registers[0].integer = number;
    registers[1].integer = launch.cores;
    for (size_t k = 0; k < launch.words.size(); ++k)
      registers[2 + k].integer = launch.words[k];
    for (Lane &lane : lanes)
      lane.known.fill(machine.serial);
  }

  void run() {
    while (!hasHalted) {
      if (machine.serial % stepsPerPoll == 0)
        launch.poll();
      // The scalar unit goes first if nothing else can start before it.
      int next = scalarPipe;
      double earliest = isScalarHeld() ? INFINITY : now;
      for (int pipe = scalarPipe + 1; waiting && pipe < pipeCount; ++pipe)
        if (double start = startOf(Pipe(pipe)); start < earliest)
          earliest = start, next = pipe;
      if (earliest == INFINITY)
        reportDeadlock();
      ++machine.serial;
      next == scalarPipe ? stepScalar() : stepPipe(Pipe(next), earliest);
    }
    usage.cycles = std::max(usage.cycles, std::ceil(now));
  }

private:
  struct Lane {
    std::deque<Order> queue;
    double free = 0, done = 0; // When it can start more, and when all its results are there.
    Knowledge known;
  };

  struct Flag {
    bool isRaised = false;
    double time = 0;
    Knowledge known;
  };

  static std::string nameOf(const Order &order) {
    return "flag " + std::to_string(order[0]) + " from " + pipeNames[order.immediate(0)] + " to " +
           pipeNames[order.immediate(1)];
  }

  Flag &flagOf(const Order &order) {
    if (order[0] < 0 || order[0] >= flagIds)
      throw Fault("there is no " + nameOf(order));
    return flags[order.immediate(0)][order.immediate(1)][order[0]];
  }

  static bool usesPort(const Order &order) {
    Opcode opcode = order.instruction->opcode;
    return opcode == Opcode::gather || (opcode == Opcode::dma && order.immediate(0) != l1);
  }

  double startOf(Pipe pipe) {
    Lane &lane = lanes[pipe];
    if (lane.queue.empty())
      return INFINITY;
    const Order &order = lane.queue.front();
    double start = std::max(lane.free, order.issued);
    if (order.instruction->opcode == Opcode::waitFlag)
      return flagOf(order).isRaised ? std::max(start, flagOf(order).time) : INFINITY;
    return usesPort(order) ? std::max(start, portFree) : start;
  }

  bool isScalarHeld() const {
    const Instruction &next = launch.program.instructions[position];
    if (next.opcode == Opcode::barrier || next.opcode == Opcode::halt)
      return waiting;
    return lanes[pipeOf(next)].queue.size() >= queueDepth;
  }

  [[noreturn]] void reportDeadlock() const {
    std::string waits;
    for (const Lane &lane : lanes)
      if (!lane.queue.empty())
        waits += (waits.empty() ? "" : ", and ") + nameOf(lane.queue.front());
    throw Fault("a deadlock: nothing will set " + waits);
  }

  void stepPipe(Pipe pipe, double start) {
    Lane &lane = lanes[pipe];
    const Order &order = lane.queue.front();
    Opcode opcode = order.instruction->opcode;
    learn(lane.known, order.known);
    lane.known[pipe] = machine.serial;
    lane.free = start;
    if (opcode == Opcode::setFlag) {
      if (flagOf(order).isRaised)
        throw Fault(nameOf(order) + " is set twice without a wait");
      flagOf(order) = {true, std::max(start, lane.done), lane.known};
    } else if (opcode == Opcode::waitFlag) {
      flagOf(order).isRaised = false;
      learn(lane.known, flagOf(order).known);
    } else {
      if (launch.computes)
        perform(order, machine.memories, lane.known);
      Cost cost = costOf(order, machine.rates, bandwidth);
      lane.free += cost.busy;
      portFree = usesPort(order) ? lane.free : portFree;
      lane.done = std::max(lane.done, lane.free + cost.latency);
      usage.busy[pipe] += cost.busy;
      usage.instructions[pipe] += 1;
      usage.globalBytes += cost.globalBytes;
      if (usage.events.size() < launch.maxEvents)
        usage.events.push_back({number, pipe, int64_t(opcode), start, cost.busy});
    }
    lane.done = std::max(lane.done, lane.free);
    if (lane.queue.size() == queueDepth && pipeOf(launch.program.instructions[position]) == pipe)
      now = std::max(now, start);
    lane.queue.pop_front();
    --waiting;
  }

  void stepScalar() {
    const Instruction &instruction = launch.program.instructions[position++];
    const int64_t *given = instruction.immediates;
    auto value = [&](int k) { return registers[instruction.registers[k]]; };
    auto at = [&](int k) {
      return machine.memories.locate({global, Type(given[0]), value(k).integer, 0, 0, 1, 1});
    };
    now += 1;
    usage.busy[scalarPipe] += 1;
    usage.instructions[scalarPipe] += 1;
    switch (instruction.opcode) {
    case Opcode::compute:
      registers[given[4]] = Function{given[0], given[1], Type(given[2]),
                                     Type(given[3])}(value(0), value(1), value(2));
      return;
    case Opcode::load:
      registers[given[1]] = load(at(0), Type(given[0]));
      return;
    case Opcode::store:
      return store(at(1), Type(given[0]), value(0));
    case Opcode::jump:
      position = value(0).integer ? position : given[0];
      return;
    case Opcode::halt:
      hasHalted = true;
      [[fallthrough]];
    case Opcode::barrier:
      for (const Lane &lane : lanes) {
        now = std::max(now, lane.done);
        learn(lanes[scalarPipe].known, lane.known);
      }
      return;
    default:
      Order order{&instruction, {}, now, lanes[scalarPipe].known};
      for (int k = 0; k < registerCount; ++k)
        order.values[k] = value(k);
      lanes[pipeOf(instruction)].queue.push_back(order);
      ++waiting;
    }
  }

  Simulator &machine;
  const Launch &launch;
  int64_t number;
  Usage &usage;
  std::vector<Number> registers;
  double bandwidth;

  int64_t position = 0, waiting = 0;
  double now = 0;      // The scalar unit's time.
  double portFree = 0; // The pipes that reach global memory take turns at one port.
  bool hasHalted = false;
  Lane lanes[pipeCount];
  Flag flags[pipeCount][pipeCount][flagIds];
};

Usage Simulator::run(const Launch &launch) {
  if (launch.words.size() + 2 > launch.program.registers.size())
    throw Fault("a launch has more arguments than its program has registers");
  Usage usage;
  for (int64_t number = 0; number < launch.cores; ++number)
    Core(*this, launch, number, usage).run();
  return usage;
}

void validate(const Program &program) {
  const auto &code = program.instructions;
  uint64_t types = uint64_t(Type::f64) + 1, functions = functionNames().size(), predicates = 16;
  uint64_t registers = program.registers.size(), spaces = spaceCount, orNone = spaces + 1;
  const std::vector<uint64_t> vectorLimits = {functions, predicates, 2,      types,  types, types,
                                              types,     spaces,     orNone, orNone, orNone};
  const std::vector<uint64_t> limits[] = {{functions, predicates, types, types, registers},
                                          {types, registers},
                                          {types},
                                          {code.size()},
                                          {},
                                          {},
                                          {pipeCount, pipeCount},
                                          {pipeCount, pipeCount},
                                          {spaces, spaces, types, types},
                                          {},
                                          {types},
                                          vectorLimits,
                                          vectorLimits,
                                          vectorLimits};
  bool isValid = !code.empty() && code.back().opcode == Opcode::halt;
  for (const Instruction &each : code) {
    isValid &= uint64_t(each.opcode) < uint64_t(Opcode::count);
    for (size_t k = 0; isValid && k < limits[int(each.opcode)].size(); ++k)
      isValid = uint64_t(each.immediates[k]) < limits[int(each.opcode)][k];
    for (int64_t number : each.registers)
      isValid &= uint64_t(number) < registers;
  }
  if (!isValid)
    throw Fault("the instruction stream is malformed");
}

} // namespace loopgrad::simulator
