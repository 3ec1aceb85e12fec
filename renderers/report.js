// Shows one page of the report at a time. Without this script they are all there, one below another.
const sections = [...document.querySelectorAll("main > section")];
const links = [...document.querySelectorAll("#pages > a")];
const [stepper, position, previous, next] = ["stepper", "position", "previous", "next"].map((id) =>
  document.getElementById(id),
);
let current = 0;

function show(wanted) {
  current = Math.min(Math.max(wanted, 0), sections.length - 1);
  sections.forEach((section, index) => (section.hidden = index !== current));
  links.forEach((link, index) => (link.ariaCurrent = index === current ? "step" : null));
  links[current].scrollIntoView({ block: "nearest" });
  position.value = current;
  previous.disabled = current === 0;
  next.disabled = current === sections.length - 1;
  document.querySelector("main").scrollTop = 0;
}

function showLinkedOrGuilty() {
  const linked = links.findIndex((link) => link.hash === location.hash);
  show(linked >= 0 ? linked : links.findIndex((link) => link.classList.contains("guilty")));
}

links.forEach((link, index) => link.addEventListener("click", () => show(index)));
for (const figure of document.querySelectorAll("figure")) {
  figure.addEventListener("click", () => figure.classList.toggle("zoomed"));
}
previous.addEventListener("click", () => show(current - 1));
next.addEventListener("click", () => show(current + 1));
position.addEventListener("input", () => show(position.valueAsNumber));
window.addEventListener("hashchange", showLinkedOrGuilty);
document.addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move && !event.altKey && !event.metaKey && event.target !== position) show(current + move);
});
stepper.hidden = sections.length < 2;
showLinkedOrGuilty();
