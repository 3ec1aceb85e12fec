// The dividers around the picture. Each only asks for a size, in --wb-dragged-NAME. The style sheet
// keeps that within limits, and says where each divider is and which of them are out.

const KEY_PIXELS = 20;
const ACROSS = { size: "width", at: "clientX", keys: { ArrowLeft: -1, ArrowRight: 1 }, line: "vertical" };
const DOWN = { size: "height", at: "clientY", keys: { ArrowUp: -1, ArrowDown: 1 }, line: "horizontal" };

// `grows` is 1 if the panel grows as its divider goes right or down, and -1 if it shrinks.
const DIVIDERS = [
  { name: "left", label: "Width of the left panel", panel: ".wb-tabs", axis: ACROSS, grows: 1 },
  { name: "tab", label: "Height of the open tab", panel: ".wb-side", axis: DOWN, grows: 1 },
  { name: "right", label: "Width of the inspector", panel: ".wb-inspector", axis: ACROSS, grows: -1 },
  { name: "picture", label: "Height of the picture", panel: ".wb-canvas", axis: DOWN, grows: 1 },
  { name: "lists", label: "Height of the lists", panel: ".wb-bottom", axis: DOWN, grows: -1 },
];

class Divider {
  constructor(parent, { name, label, panel, axis, grows }) {
    Object.assign(this, { panel, axis, grows, property: `--wb-dragged-${name}` });
    const el = (this.el = parent.appendChild(document.createElement("div")));
    el.className = `wb-divider wb-divider-${name}`;
    el.title = "Drag to resize. Double-click to reset.";
    el.tabIndex = 0;
    el.setAttribute("role", "separator");
    el.setAttribute("aria-label", label);
    el.setAttribute("aria-orientation", axis.line);
    el.addEventListener("pointerdown", (event) => this.press(event));
    el.addEventListener("dblclick", () => this.resize(null));
    el.addEventListener("keydown", (event) => this.key(event));
    el.addEventListener("focus", () => this.announce());
  }

  get grid() {
    return this.el.closest(".wb-grid");
  }

  get size() {
    return this.grid.querySelector(this.panel).getBoundingClientRect()[this.axis.size];
  }

  /** With null, the size is the style sheet's own again. */
  resize(pixels) {
    this.grid.style.setProperty(this.property, pixels === null ? "" : `${Math.round(pixels)}px`);
    this.announce();
  }

  /** Screen readers take a separator's value as a percentage. */
  announce() {
    const whole = this.grid.getBoundingClientRect()[this.axis.size];
    this.el.setAttribute("aria-valuenow", Math.round((100 * this.size) / whole));
  }

  press(down) {
    if (down.button !== 0) return;
    const { el, size, grows, axis } = this;
    const drag = new AbortController();
    const on = (type, listen) => el.addEventListener(type, listen, { signal: drag.signal });
    el.setPointerCapture(down.pointerId);
    on("pointermove", (event) => this.resize(size + grows * (event[axis.at] - down[axis.at])));
    on("pointerup", () => el.focus({ preventScroll: true })); // JupyterLab gave it to the cell
    on("lostpointercapture", () => drag.abort());
  }

  key(event) {
    const towards = this.axis.keys[event.key];
    const isModified = event.shiftKey || event.ctrlKey || event.metaKey || event.altKey;
    if (isModified || !(towards || event.key === "Enter")) return;
    event.preventDefault();
    this.resize(towards ? this.size + this.grows * towards * KEY_PIXELS : null);
  }
}

function render({ el }) {
  for (const divider of DIVIDERS) new Divider(el, divider);
}

export default { render };
