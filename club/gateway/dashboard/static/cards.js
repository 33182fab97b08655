// Each card's memory, and who has it.
import { bar, dim, element, row, tag } from "./dom.js";
import { joined, number } from "./format.js";

const COLOURS = 5; // the classes tenant-0 and so on

function holdersOf(card) {
  const holders = card.tenants.map((tenant, position) => ({
    colour: `tenant-${position % COLOURS}`,
    name: tenant.variant,
    tags: [tenant.task, tenant.pinned && "pinned"].filter(Boolean),
    mib: tenant.used_mib,
  }));
  const rest = card.used_mib - holders.reduce((sum, { mib }) => sum + (mib ?? 0), 0);
  const name = holders.some(({ mib }) => mib == null) ? "All together" : "Everything else";
  return rest > 0 ? [...holders, { colour: "others", name, tags: [], mib: rest }] : holders;
}

function holderView({ colour, name, tags, mib }) {
  const title = element("p", "named", element("i", `swatch ${colour}`), name, ...tags.map(tag));
  return row([title], dim(mib == null ? "unknown" : `${number(mib)} MiB`));
}

export function cardView(card) {
  const holders = holdersOf(card);
  const sensors = joined(card.power_w != null && `${number(card.power_w)} W`, card.temperature_c != null && `${card.temperature_c} °C`);
  return element(
    "div", "card",
    row([dim(`${card.index}: ${card.name}`)], dim(sensors)),
    element("p", "total", element("b", "", number(card.used_mib)), ` of ${number(card.total_mib)} MiB`),
    bar(holders.map(({ colour, mib }) => [colour, (mib ?? 0) / card.total_mib])),
    ...(card.tenants.length ? holders.map(holderView) : []),
  );
}
