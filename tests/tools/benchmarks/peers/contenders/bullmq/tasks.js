// `tasks.js worker CONCURRENCY` runs jobs and reports like probe.py. `tasks.js agent` is the
// producer, and takes the same calls as agent.py.

const fs = require("node:fs");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { Queue, Worker } = require("bullmq");

const setup = JSON.parse(process.env.BENCH_SETUP);
const address = new URL(setup.url);
const connection = { host: address.hostname, port: Number(address.port) };
const isTuned = !["defaults", "quiet"].includes(setup.purpose);
const nowMs = () => performance.timeOrigin + performance.now();

function note(what, details) {
  const line = JSON.stringify({ what, time: nowMs() / 1000, ...details });
  fs.appendFileSync(process.env.BENCH_NOTES, `${line}\n`);
}

function work(concurrency) {
  let starts = 0;
  const lateness = [];
  const tasks = {
    noop(total) {
      starts += 1;
      if (starts === 1) note("first");
      if (starts === total) note("last");
    },
    timer(dueMs, total) {
      if (lateness.push(nowMs() - dueMs) === total) note("arrived", { lateness: lateness.splice(0) });
    },
    async slow(number, seconds) {
      note("began", { number });
      await sleep(seconds * 1000);
      note("done", { number });
    },
  };
  tasks.async_noop = tasks.noop;
  new Worker("default", async (job) => tasks[job.name](...job.data), { connection, concurrency });
}

async function produce() {
  const queue = new Queue("default", { connection, defaultJobOptions: { removeOnComplete: isTuned } });
  const methods = {
    async enqueue(task, calls) {
      for (const call of calls) await queue.add(task, call);
    },
    async enqueue_many(task, calls) {
      for (let start = 0; start < calls.length; start += 1000) {
        await queue.addBulk(calls.slice(start, start + 1000).map((data) => ({ name: task, data })));
      }
    },
    async enqueue_at(task, timers) {
      for (const [dueMs, ...call] of timers) {
        const timestamp = Date.now();
        await queue.add(task, call, { timestamp, delay: Math.max(dueMs - timestamp, 0) });
      }
    },
    async enqueue_steadily(count, rate) {
      const start = nowMs();
      for (let number = 0; number < count; number += 1) {
        await sleep(Math.max(start + (number * 1000) / rate - nowMs(), 0));
        await queue.add("timer", [nowMs(), 1]);
      }
    },
  };
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [method, ...args] = JSON.parse(line);
    const [start, before] = [nowMs(), process.cpuUsage()];
    await methods[method](...args);
    const { user, system } = process.cpuUsage(before);
    console.log(JSON.stringify({ seconds: (nowMs() - start) / 1000, cpu: (user + system) / 1e6 }));
  }
}

if (process.argv[2] === "worker") work(Number(process.argv[3] ?? 1));
else produce();
