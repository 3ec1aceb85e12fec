// HTML from Python whose buttons call back: <button data-do="name" data-with="[arguments]">.

// Jupyter's socket drops a message of 10 MB, and most models are larger.
const CHUNK_BYTES = 4 << 20;

/** Where a pointer is in the element under it, as fractions: down, then across. */
function fractions({ target, clientX, clientY }) {
  const { left, top } = target.getBoundingClientRect();
  const [y, x] = [clientY - top - target.clientTop, clientX - left - target.clientLeft];
  return [y / target.clientHeight, x / target.clientWidth];
}

/** `navigator.clipboard` is missing on plain HTTP and refused in frames, where notebooks often are. */
function copy(button) {
  const area = Object.assign(document.createElement("textarea"), { value: button.dataset.copy });
  button.after(area);
  area.select();
  button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
  area.remove();
  button.focus({ preventScroll: true });
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function render({ model, el }) {
  hearDespiteLateStart(model);
  el.classList.add("wb-sheet");
  const identity = (element) => `${element.dataset.do} ${element.dataset.with}`;
  const call = (element, extra = [], uploaded = false) => {
    const args = [...JSON.parse(element.dataset.with), ...extra];
    model.send({ action: element.dataset.do, args, uploaded });
  };

  // New HTML keeps what the user did to the old: focus, scrolling and open sections.
  const sections = new Map();
  let revealed = null;
  let pressed = false;
  let drawn = null;
  function draw() {
    // A button that is replaced between press and release would lose its click.
    if (pressed || drawn === model.get("html")) return;
    const typed = el.querySelector("input[type=text]:focus")?.value;
    const focused = el.contains(document.activeElement) && identity(document.activeElement);
    const scrolling = () => [...el.querySelectorAll(".wb-scroll")];
    const name = (part) => `${part.className} ${part.dataset.key}`;
    const scrolled = new Map(scrolling().map((part) => [name(part), part.scrollTop]));
    for (const part of el.querySelectorAll("details")) sections.set(part.dataset.key, part.open);
    el.innerHTML = drawn = model.get("html");
    for (const part of el.querySelectorAll("details")) {
      part.open = sections.get(part.dataset.key) ?? part.open;
    }
    for (const part of scrolling()) part.scrollTop = scrolled.get(name(part)) ?? 0;
    if (focused) {
      const same = [...el.querySelectorAll("[data-do]")].find((e) => identity(e) === focused);
      same?.focus({ preventScroll: true });
      if (same && typed !== undefined) same.value = typed;
    }
    appearance.disconnect();
    const first = el.firstElementChild;
    if (!first || first.getClientRects().length) reveal();
    else appearance.observe(first);
  }

  // What is not on the page yet cannot be scrolled, so that waits until it has a size.
  const appearance = new ResizeObserver(([{ contentRect }]) => {
    if (!contentRect.height) return;
    appearance.disconnect();
    reveal();
  });

  // Not scrollIntoView, which would scroll the notebook too.
  function reveal() {
    const current = el.querySelector('.wb-scroll button[aria-current="true"]');
    const key = current && identity(current);
    if (current && key !== revealed) {
      const part = current.closest(".wb-scroll");
      const [inner, outer] = [current.getBoundingClientRect(), part.getBoundingClientRect()];
      if (inner.top < outer.top || inner.bottom > outer.bottom) {
        part.scrollTop += inner.top - outer.top - outer.height / 2;
      }
    }
    revealed = key;
    const cell = el.querySelector('td[aria-current="true"]');
    if (cell) {
      const part = cell.closest(".wb-numbers");
      part.scrollLeft = cell.offsetLeft + (cell.offsetWidth - part.clientWidth) / 2;
      part.scrollTop = cell.offsetTop + (cell.offsetHeight - part.clientHeight) / 2;
    }
  }

  // Python reads the entry under the pointer. Only one question is on its way at a time.
  let pointer = null;
  let asked = null;
  function ask() {
    asked = pointer;
    if (asked) model.send({ ...asked, asking: true });
  }
  function hear({ answer }) {
    const reading = el.querySelector(".wb-reading");
    if (reading) reading.textContent = pointer ? answer : "";
    if (pointer === asked) asked = null;
    else ask();
  }
  el.addEventListener("pointermove", (event) => {
    const action = event.target.dataset?.ask;
    pointer = action ? { action, args: fractions(event) } : null;
    if (!asked) ask();
  });

  async function upload(input, file) {
    for (let start = 0; start === 0 || start < file.size; start += CHUNK_BYTES) {
      const chunk = await file.slice(start, start + CHUNK_BYTES).arrayBuffer();
      model.send({ chunk: start }, undefined, [chunk]);
    }
    call(input, [file.name], true);
    input.value = "";
  }

  el.addEventListener("pointerdown", ({ target, button }) => {
    if (button !== 0 || target.closest("select")) return; // a menu swallows the release
    pressed = true;
    const waiting = new AbortController();
    const release = () => {
      waiting.abort();
      pressed = false;
      setTimeout(draw);
    };
    for (const type of ["pointerup", "pointercancel", "blur"]) {
      window.addEventListener(type, release, { signal: waiting.signal });
    }
  });
  el.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-do]");
    if (button) call(button);
    else if (event.target.matches("img[data-do]")) call(event.target, fractions(event));
    else if (event.target.matches("button[data-copy]")) copy(event.target);
  });
  el.addEventListener("change", ({ target }) => {
    if (target.type === "checkbox") call(target, [target.checked]);
    else if (target.type !== "file") call(target, [target.value]);
    else if (target.files.length) upload(target, target.files[0]);
  });
  model.on("change:html", draw);
  model.on("msg:custom", hear);
  draw();
  return () => {
    appearance.disconnect();
    model.off("change:html", draw);
    model.off("msg:custom", hear);
  };
}

export default { render };
