// #/gallery: what the gallery holds, its calibration and its retention.

import { get, post } from "./api.js";
import { ask } from "./dialogs.js";
import { box, counted, element, field, fill, form, heading, link, message, note, submit } from "./dom.js";

const COUNTS = { records: "pictures", visible: "visible", infrared: "infrared", people: "people", blocks: "groups", watched: "watched" };

async function calibrate(percent) {
  const about = note("This measures the gallery's own pictures. It replaces any calibration that was made with other images.");
  if (!(await ask(`Let ${percent}% of strangers match?`, "Calibrate", about))) return;
  const found = await post("calibration", { rate: percent / 100 });
  const missed = found.known ? ` ${found.known_missed} of ${found.known} pictures of known people are missed.` : "";
  return `${found.strangers_matched} of ${found.strangers} strangers' pictures match.${missed}`;
}

async function retain(days) {
  if (days) {
    const { records } = await get("retention", { days });
    const about = note(`This erases ${counted(records, "picture")} now, and from then on each one ${counted(days, "day")} after it was added. It cannot be undone.`);
    if (!(await ask(`Keep pictures for ${counted(days, "day")}?`, "Erase older pictures", about))) return;
  }
  await post("retention", { days });
  return "The retention period is saved.";
}

export async function gallery({ signal }) {
  const [facts, rateNow, daysNow] = [box("facts"), note(), note()];
  async function show() {
    const stats = await get("stats", {}, signal);
    fill(facts, Object.entries(COUNTS).map(([key, text]) => box("", element("b", {}, stats[key].toLocaleString()), text)));
    rateNow.textContent = stats.false_match_rate
      ? `At most about ${+(100 * stats.false_match_rate).toPrecision(3)}% of strangers get a match. It keeps itself current as the gallery grows.`
      : "Not calibrated: a search shows the nearest pictures, but cannot say whether one is a match.";
    daysNow.textContent = stats.retention_days ? `Pictures are erased after ${counted(stats.retention_days, "day")}.` : "Pictures are kept until someone erases them.";
    return stats;
  }
  function section(title, now, label, input, verb, work) {
    const said = message();
    const run = () => said.run(async () => {
      const news = await work(input.value ? Number(input.value) : null);
      await show();
      return news;
    });
    return element("section", {}, element("h2", {}, title), now, form("row", run, field(label, input), submit(verb)), said);
  }
  const stats = await show();
  const rate = element("input", { type: "number", min: 0.001, max: 50, step: "any", required: true, value: +(100 * (stats.false_match_rate ?? 0.01)).toPrecision(3) });
  const days = element("input", { type: "number", min: 0.001, step: "any", value: stats.retention_days ?? "" });
  return [
    heading("Gallery"),
    facts,
    note(`Model ${stats.model ?? "unknown"}, on ${counted(stats.shards, "shard")}. See also the `, link("docs", "HTTP API"), "."),
    section("Calibration", rateNow, "Strangers who may match, %", rate, "Calibrate…", calibrate),
    section("Retention", daysNow, "Days, or empty for ever", days, "Save…", retain),
  ];
}
