// The module that anywidget loads. Having no address, it cannot import files beside it, so the
// kernel appends the modules that the widget needs, and each is imported from a blob of its own.

/** `modules` has each one after those that it imports, with their paths by its names for them. */
async function importAll(modules, paths) {
  const urls = new Map();
  for (const { path, source, imports } of modules) {
    let linked = source;
    for (const [specifier, imported] of Object.entries(imports)) {
      linked = linked.replaceAll(` from "${specifier}";`, ` from "${urls.get(imported)}";`);
    }
    urls.set(path, URL.createObjectURL(new Blob([linked], { type: "text/javascript" })));
  }
  try {
    return await Promise.all(paths.map((path) => import(urls.get(path))));
  } finally {
    for (const url of urls.values()) URL.revokeObjectURL(url);
  }
}

async function connect(model, modules, views) {
  const paths = ["card/link.js", "card/card.js", ...views.map((name) => `${name}/view.js`)];
  const [{ Link }, { mount }, ...loaded] = await importAll(modules, paths);
  const classes = Object.fromEntries(views.map((name, n) => [name, loaded[n].default]));
  const link = new Link(model);
  return { link, render: (el) => mount(link, el, classes) };
}

export function widget(modules, views) {
  let connecting;
  return {
    // It waits for no import, since anywidget drops all messages of a widget that takes over 2 s.
    initialize({ model }) {
      connecting = connect(model, modules, views);
      model.on("msg:custom", async (message, buffers) => {
        const { link } = await connecting;
        link.receive(message, buffers ?? []);
      });
    },
    async render({ el }) {
      const { render } = await connecting;
      return render(el);
    },
  };
}
