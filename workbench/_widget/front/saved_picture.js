// Put in front of the viewer's module.

/**
 * Hide the picture that a saved notebook shows, for as long as this view and its kernel live.
 * ipywidgets marks a widget whose kernel has restarted, but not one whose kernel was shut down.
 */
function hideSavedPicture(model, el) {
  const preview = model.get("preview_class");
  const style = el.appendChild(document.createElement("style"));
  const alive = `.wb-bench:not(.jupyter-widgets-disconnected) [data-hides="${preview}"]`;
  el.dataset.hides = preview;
  style.textContent = `:root:has(${alive}) .${preview} { display: none; }`;
  const kernelChanged = model.widget_manager?.context?.sessionContext?.kernelChanged;
  const disconnect = () => el.closest(".wb-bench")?.classList.add("jupyter-widgets-disconnected");
  kernelChanged?.connect(disconnect);
  return () => {
    style.remove();
    kernelChanged?.disconnect(disconnect);
  };
}

/**
 * JupyterLab forgets which outputs a kernel may update when its page is reloaded, so the picture
 * that the notebook saves would stay as it was. This writes the new one into the notebook.
 */
function keepSavedPicture(model, data) {
  const metadata = { workbench: model.get("preview_class") };
  const cells = model.widget_manager?.context?.model?.cells;
  for (let i = 0; i < (cells?.length ?? 0); i++) {
    const outputs = cells.get(i).outputs;
    for (let j = 0; j < (outputs?.length ?? 0); j++) {
      const output = outputs.get(j);
      if (output.metadata?.workbench !== metadata.workbench) continue;
      if (output.data["text/html"] === data["text/html"]) continue;
      outputs.set(j, { output_type: "display_data", data, metadata });
    }
  }
}
