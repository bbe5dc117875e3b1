// Added to optuna-dashboard's page. It places our panel, and says why a change was refused.
(() => {
  const RELOAD_MS = 10000;
  const send = window.fetch.bind(window);
  const panel = Object.assign(document.createElement("section"), { id: "search-panel" });
  let path, html;

  async function load() {
    const asked = path;
    const response = await send(`/panel${asked}`);
    const text = await response.text();
    // The server escapes all text. An unchanged panel is left alone, to keep a selection in it.
    if (response.ok && asked === path && text !== html) panel.innerHTML = html = text;
  }

  // The page changes its address and its content without loading anew.
  new MutationObserver(() => {
    const main = document.querySelector("main");
    if (main && panel.parentNode !== main) main.insertBefore(panel, main.children[1] ?? null);
    if (path !== location.pathname) {
      path = location.pathname;
      panel.innerHTML = html = "";
      load();
    }
  }).observe(document.documentElement, { childList: true, subtree: true });
  setInterval(() => document.hidden || load(), RELOAD_MS);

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
