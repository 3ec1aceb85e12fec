// Put in front of each widget's module.

/**
 * anywidget 0.11 drops every message to a widget whose module took over two seconds to load, as
 * happens on a busy machine. Hand such a widget's messages to ipywidgets, and ask for its state.
 */
async function hearDespiteLateStart(proxy) {
  const model = await proxy.widget_manager?.get_model(proxy.get("own_id"));
  try {
    await model?._handle_comm_msg?.({ content: { data: {} } });
  } catch {
    const plain = Object.getPrototypeOf(Object.getPrototypeOf(model));
    model.comm.on_msg((message) => plain._handle_comm_msg.call(model, message));
    model.comm.send({ method: "request_state" });
  }
}
