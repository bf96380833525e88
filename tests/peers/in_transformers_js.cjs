// Run by the javascript peer: `node in_transformers_js.cjs JOBS.json DEVICE` prints each job's results as JSON.
// A job names an export's `folder`, an `auto_class`, a `dtype`, its `texts` and perhaps their `pairs`.

const fs = require("node:fs");
const transformers = require("@huggingface/transformers");

transformers.env.allowRemoteModels = false;
transformers.env.useFSCache = false;

async function run(job, device) {
  const tokenizer = await transformers.AutoTokenizer.from_pretrained(job.folder);
  const model = await transformers[job.auto_class].from_pretrained(job.folder, { dtype: job.dtype, device });
  const inputs = tokenizer(job.texts, { text_pair: job.pairs, padding: true });
  const outputs = await model(inputs);
  const results = {};
  for (const [name, tensor] of Object.entries({ ...inputs, ...outputs })) {
    results[name] = tensor.tolist();
  }
  await model.dispose();
  return results;
}

async function main(jobsFile, device) {
  const results = {};
  for (const [name, job] of Object.entries(JSON.parse(fs.readFileSync(jobsFile, "utf8")))) {
    results[name] = await run(job, device);
  }
  console.log(JSON.stringify(results, (_, value) => (typeof value === "bigint" ? Number(value) : value)));
}

main(...process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
