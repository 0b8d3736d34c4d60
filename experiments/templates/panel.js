// The side panel of a SceneViewer. Recorded text enters the page only as text nodes, never as markup.
const getElement = id => document.getElementById(id);

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function createLegendEntry(shape, color, symbol, ...labels) {
  const swatch = createElement("span", `swatch ${shape}`, symbol);
  swatch.style.background = color || "#98a3b3";
  return createElement("li", "", swatch, ...labels.map(label => createElement("span", "", label)));
}

// Each cell is an element or a value.
function createRow(...cells) {
  return createElement("div", "row", ...cells.map(cell => cell.tagName ? cell : createElement("span", "", cell)));
}

function setUpPanel(viewer, requestRedraw) {
  const { spec, recording } = viewer;
  const hasName = ([name]) => name;
  document.querySelector("aside").hidden = false;
  getElement("color-scheme-label").hidden = recording.color_schemes.length < 2;
  getElement("color-scheme").append(...recording.color_schemes.map(({ name }) => new Option(name.toLowerCase())));
  getElement("color-scheme").onchange = event => {
    viewer.colorScheme = recording.color_schemes[event.target.selectedIndex];
    requestRedraw();
  };
  const usedTiles = new Set(recording.frames.flatMap(frame => frame.tiles?.[1] ?? []));
  const tileEntries = spec.tile_palette.filter((entry, index) => usedTiles.has(index) && hasName(entry));
  getElement("symbols").append(
    ...spec.sprite_types.map(({ shape, color, symbol, name }) => createLegendEntry(shape, color, symbol, name)),
    ...spec.line_palette.filter(hasName).map(([name, color]) => createLegendEntry("line", color, "", name)),
    ...tileEntries.map(([name, color]) => createLegendEntry("tile", color, "", name)),
  );
}

function updatePanel(viewer) {
  const { current, colorScheme } = viewer;
  const aliveCounts = colorScheme.legend.map(() => 0);
  colorScheme.owner_indices.forEach((owner, slot) => {
    if (owner !== NO_VALUE && current.sprite_type[slot] !== NO_VALUE && current.health[slot] > 0) aliveCounts[owner]++;
  });
  const hasHealth = current.health.some(health => health !== NO_VALUE);
  getElement("owners").replaceChildren(...colorScheme.legend.map(
    ([name, color], owner) => createLegendEntry("disc", color, "", name, hasHealth ? `${aliveCounts[owner]} alive` : "")));
  const hint = createElement("p", "hint", "Click a unit for its details.");
  getElement("details").replaceChildren(...viewer.selectedSlot === NO_VALUE ? [hint] : createDetails(viewer));
}

// Returns the elements that describe the selected sprite.
function createDetails({ current, spec, recording, selectedSlot: slot }) {
  const label = spec.slots[slot][0] || spec.sprite_types[current.sprite_type[slot]]?.name || "Removed";
  const meters = [], numbers = [], lists = [];
  for (const name of recording.detail_names) {
    const value = current[name][slot];
    const max = spec.meters[name];
    if (value === NO_VALUE || value === "") continue;
    if (typeof value === "string") {
      const lines = value.slice(0, -1).split("\n");
      lists.push(createElement("h3", "", name), ...lines.map(line => createRow(...line.split("\t"))));
    } else if (max) {
      meters.push(createRow(name, Object.assign(createElement("meter", ""), { max, value }), value));
    } else {
      numbers.push(createRow(name, value));
    }
  }
  const owners = recording.color_schemes.map(({ legend, owner_indices }) => legend[owner_indices[slot]]?.[0]).filter(Boolean);
  const isDead = current.sprite_type[slot] === NO_VALUE || current.health[slot] === 0;
  return [
    createElement("h2", "", label + (isDead ? " (dead)" : "")),
    createElement("p", "hint", owners.join(", ")),
    ...meters,
    createElement("div", "two-columns", ...numbers),
    ...lists,
  ];
}
