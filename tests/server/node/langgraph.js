// A graph on LangGraph's saver, in the schema that the argument names. test_langgraph_js.py runs it.

import assert from "node:assert/strict";
import { Annotation, Command, START, StateGraph, interrupt } from "@langchain/langgraph";
import { PostgresSaver } from "@langchain/langgraph-checkpoint-postgres";

const Loan = Annotation.Root({
  amount: Annotation(),
  log: Annotation({ reducer: (log, more) => log.concat(more), default: () => [] }),
});

async function open() {
  const saver = PostgresSaver.fromConnString(process.env.DATABASE_URL, { schema: process.argv[2] });
  await saver.setup();
  return new StateGraph(Loan)
    .addNode("score", ({ amount }) => ({ log: [`scored ${amount}`] }))
    .addNode("decide", ({ amount }) => ({ log: [interrupt(amount)] }))
    .addEdge(START, "score")
    .addEdge("score", "decide")
    .compile({ checkpointer: saver });
}

async function history(thread, options) {
  const states = [];
  for await (const state of graph.getStateHistory(thread, options)) states.push(state);
  return states;
}

const steps = (states) => states.map((state) => state.metadata.step);
const [ann, bob] = ["ann", "bob"].map((thread_id) => ({ configurable: { thread_id } }));

let graph = await open();
assert.equal((await graph.invoke({ amount: 100 }, ann)).__interrupt__[0].value, 100);
await graph.invoke({ amount: 7 }, bob);
await graph.checkpointer.end();

graph = await open();
assert.equal((await graph.getState(ann)).tasks[0].interrupts[0].value, 100);
const approved = { amount: 100, log: ["scored 100", "yes ✓"] };
assert.deepEqual(await graph.invoke(new Command({ resume: "yes ✓" }), ann), approved);

const states = await history(ann);
assert.deepEqual(
  states.map((state) => state.next),
  [[], ["decide"], ["score"], [START]],
);
assert.deepEqual(steps(await history(ann, { before: states[0].config, limit: 2 })), [1, 0]);
assert.deepEqual(steps(await history(ann, { filter: { source: "input" } })), [-1]);

const fork = await graph.updateState(states[2].config, { amount: 50 });
assert.deepEqual((await graph.getState(fork)).parentConfig, states[2].config);
assert.equal((await graph.invoke(null, fork)).__interrupt__[0].value, 50);
const refused = { amount: 50, log: ["scored 50", "no"] };
assert.deepEqual(await graph.invoke(new Command({ resume: "no" }), ann), refused);
assert.deepEqual((await graph.getState(states[0].config)).values, approved);

await graph.checkpointer.deleteThread("ann");
assert.deepEqual(await history(ann), []);
assert.deepEqual((await graph.getState(bob)).values, { amount: 7, log: ["scored 7"] });
await graph.checkpointer.end();
console.log("done");
