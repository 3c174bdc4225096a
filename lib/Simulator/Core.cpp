#include "Simulator/Core.h"

#include <algorithm>
#include <cmath>
#include <deque>

namespace loopgrad::simulator {
namespace {

constexpr int flagIds = 8;
constexpr size_t queueDepth = 64;
constexpr int64_t stepsPerPoll = 1 << 12;

void mergeClocks(VectorClock &known, const VectorClock &other) {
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
    for (PipeState &state : pipes)
      state.known.fill(machine.serial);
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
  struct PipeState {
    std::deque<Command> queue;
    double free = 0, done = 0; // When it can start more, and when all its results are there.
    VectorClock known;
  };

  struct Flag {
    bool isRaised = false;
    double time = 0;
    VectorClock known;
  };

  static std::string nameOf(const Command &command) {
    return "flag " + std::to_string(command[0]) + " from " + pipeNames[command.immediate(0)] +
           " to " + pipeNames[command.immediate(1)];
  }

  Flag &flagOf(const Command &command) {
    if (command[0] < 0 || command[0] >= flagIds)
      throw Fault("there is no " + nameOf(command));
    return flags[command.immediate(0)][command.immediate(1)][command[0]];
  }

  static bool usesPort(const Command &command) {
    Opcode opcode = command.instruction->opcode;
    return opcode == Opcode::gather || (opcode == Opcode::dma && command.immediate(0) != l1);
  }

  double startOf(Pipe pipe) {
    PipeState &state = pipes[pipe];
    if (state.queue.empty())
      return INFINITY;
    const Command &command = state.queue.front();
    double start = std::max(state.free, command.issued);
    if (command.instruction->opcode == Opcode::waitFlag)
      return flagOf(command).isRaised ? std::max(start, flagOf(command).time) : INFINITY;
    return usesPort(command) ? std::max(start, portFree) : start;
  }

  bool isScalarHeld() const {
    const Instruction &next = launch.program.instructions[position];
    if (next.opcode == Opcode::barrier || next.opcode == Opcode::halt)
      return waiting;
    return pipes[pipeOf(next)].queue.size() >= queueDepth;
  }

  [[noreturn]] void reportDeadlock() const {
    std::string waits;
    for (const PipeState &state : pipes)
      if (!state.queue.empty())
        waits += (waits.empty() ? "" : ", and ") + nameOf(state.queue.front());
    throw Fault("a deadlock: nothing will set " + waits);
  }

  void stepPipe(Pipe pipe, double start) {
    PipeState &state = pipes[pipe];
    const Command &command = state.queue.front();
    Opcode opcode = command.instruction->opcode;
    mergeClocks(state.known, command.known);
    state.known[pipe] = machine.serial;
    state.free = start;
    if (opcode == Opcode::setFlag) {
      if (flagOf(command).isRaised)
        throw Fault(nameOf(command) + " is set twice without a wait");
      flagOf(command) = {true, std::max(start, state.done), state.known};
    } else if (opcode == Opcode::waitFlag) {
      flagOf(command).isRaised = false;
      mergeClocks(state.known, flagOf(command).known);
    } else {
      if (launch.computes)
        perform(command, machine.memories, state.known);
      Cost cost = costOf(command, machine.rates, bandwidth);
      state.free += cost.busy;
      portFree = usesPort(command) ? state.free : portFree;
      state.done = std::max(state.done, state.free + cost.latency);
      usage.busy[pipe] += cost.busy;
      usage.instructions[pipe] += 1;
      usage.globalBytes += cost.globalBytes;
      if (usage.events.size() < launch.maxEvents)
        usage.events.push_back({number, pipe, int64_t(opcode), start, cost.busy});
    }
    state.done = std::max(state.done, state.free);
    if (state.queue.size() == queueDepth && pipeOf(launch.program.instructions[position]) == pipe)
      now = std::max(now, start);
    state.queue.pop_front();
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
      for (const PipeState &state : pipes) {
        now = std::max(now, state.done);
        mergeClocks(pipes[scalarPipe].known, state.known);
      }
      return;
    default:
      Command command{&instruction, {}, now, pipes[scalarPipe].known};
      for (int k = 0; k < registerCount; ++k)
        command.values[k] = value(k);
      pipes[pipeOf(instruction)].queue.push_back(command);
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
  PipeState pipes[pipeCount];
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
  uint64_t types = uint64_t(Type::count), functions = functionNames().size(), predicates = 16;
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
