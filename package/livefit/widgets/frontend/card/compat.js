// Every use of JupyterLab's notebook model. Other front ends have none, and nothing happens there.

const VIEW = "application/vnd.jupyter.widget-view+json";

/**
 * Put outputs back into their cell. A reloaded page has the notebook as it was last saved, which
 * may be from before that cell ran, and shows no widget if the saved notebook is not trusted.
 */
export function restoreOutputs(model, { cell: id, outputs }) {
  const manager = model.widget_manager;
  const cell = [...(manager?.context?.model?.cells ?? [])].find((each) => each.id === id);
  if (!cell?.outputs) return;
  const saved = cell.outputs.toJSON();
  const isCurrent = saved.some(
    ({ data }) => data?.[VIEW] && manager.has_model(data[VIEW].model_id),
  );
  if (isCurrent && cell.trusted) return;
  const texts = isCurrent ? saved.filter(({ data }) => !data) : [];
  cell.outputs.clear();
  cell.trusted = true; // all that it can render now comes from the kernel
  for (const output of texts) cell.outputs.add(output);
  for (const data of outputs) cell.outputs.add({ output_type: "display_data", data, metadata: {} });
}
