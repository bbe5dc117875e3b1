// Added to optuna-dashboard's page. It places our panel, labels what the page leaves unlabelled,
// and says why a change was refused.
(() => {
  const RELOAD_MS = 10000;
  const UNREACHABLE = `<p class="notice"><b>The studies cannot be read, so this page is not
    up to date.</b> See the output of <code>search dashboard</code>.</p>`;
  const send = window.fetch.bind(window);
  const panel = Object.assign(document.createElement("section"), { id: "search-panel" });
  let path, html;

  async function load() {
    const asked = path;
    const response = await send(`/panel${asked}`).catch(() => null);
    const text = response?.ok ? await response.text() : UNREACHABLE;
    // The server escapes all text. An unchanged panel is left alone, to keep a selection in it.
    if (asked !== path || text === html) return;
    if (response?.ok || !html) panel.innerHTML = text;
    else panel.insertAdjacentHTML("afterbegin", text);
    html = text;
  }

  // The page changes its address and its content without loading anew.
  new MutationObserver(() => {
    const main = document.querySelector("main");
    if (main && panel.parentNode !== main) main.insertBefore(panel, main.children[1] ?? null);
    const compared = new URLSearchParams(location.search).get("ids");
    const address = location.pathname + (compared ? `?ids=${encodeURIComponent(compared)}` : "");
    if (path !== address) {
      path = address;
      panel.innerHTML = html = "";
      load();
    }
    const { label, axes } = panel.querySelector("[data-label]")?.dataset ?? {};
    if (label) nameAxes(label);
    if (axes) for (const chart of ["graph-contour", "graph-rank"]) openOn(chart, axes.split(" "));
    dropIdsFromList();
  }).observe(document.documentElement, { childList: true, subtree: true });
  setInterval(() => document.hidden || load(), RELOAD_MS);

  // These titles are fixed in the page, whatever the objective is called.
  function nameAxes(label) {
    const names = new Map([["Objective Value", label], ["Step", "Epoch"]]);
    for (const title of document.querySelectorAll(".xtitle, .ytitle")) {
      if (names.has(title.textContent)) title.textContent = names.get(title.textContent);
    }
  }

  // It would open on the first two by name, and might shade between choices that have no order.
  function openOn(chart, settings) {
    const setValue = Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value").set;
    const menus = `.MuiCard-root:has(#${chart}) input:not([data-opened])`;
    document.querySelectorAll(menus).forEach((menu, axis) => {
      menu.dataset.opened = "";
      setValue.call(menu, settings[axis]); // past React's own setter, so that it sees a change
      menu.dispatchEvent(new Event("input", { bubbles: true }));
    });
  }

  // A card's title has three pieces: the id, a dot and the name.
  function dropIdsFromList() {
    for (const { childNodes } of document.querySelectorAll(".MuiCardActionArea-root h5")) {
      if (childNodes.length === 3) childNodes[0].data = childNodes[1].data = "";
    }
  }

  // The page itself says only "Failed", and drops the reason.
  window.fetch = async (...request) => {
    const response = await send(...request);
    if (response.status === 405) explain((await response.clone().json()).reason);
    return response;
  };

  function explain(reason) {
    const dialog = Object.assign(document.createElement("dialog"), { id: "search-refusal" });
    dialog.style.cssText = "max-width: 40em; font: 16px/1.5 sans-serif; white-space: pre-wrap";
    const close = Object.assign(document.createElement("button"), { textContent: "Close" });
    dialog.append(Object.assign(document.createElement("p"), { textContent: reason }), close);
    close.onclick = () => dialog.close();
    dialog.onclose = () => dialog.remove();
    document.body.append(dialog);
    dialog.showModal();
  }
})();
