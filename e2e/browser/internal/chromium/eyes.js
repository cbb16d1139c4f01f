// Runs in each page before the page's own scripts.

addEventListener("securitypolicyviolation", (breach) => {
  console.error(`the policy's ${breach.violatedDirective} blocked ${breach.blockedURI}`);
});

globalThis.eyes = {
  /** Resolves to the first result of look that is not undefined, and looks after each change. */
  until: (look) => new Promise((resolve) => {
    const glance = () => {
      const seen = document.readyState === "complete" ? look() : undefined;
      if (seen === undefined) return;
      observer.disconnect();
      removeEventListener("load", glance);
      resolve(seen);
    };
    const observer = new MutationObserver(glance);
    observer.observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
    addEventListener("load", glance);
    glance();
  }),

  /** The visible text of what has a label, or of the whole page. */
  text(label) {
    const part = label ? document.querySelector(`[aria-label="${CSS.escape(label)}"]`) : document.body;
    return part?.innerText.replace(/[ \t\n]+/g, " ").trim() ?? "";
  },

  controls: () => [...document.querySelectorAll("a, button, summary, input, select, textarea")].filter((c) => c.checkVisibility()),

  name(control) {
    const label = control.labels?.[0]?.firstChild;
    return (control.ariaLabel ?? (label?.textContent || control.labels?.[0]?.innerText) ?? control.innerText).trim();
  },

  /** The control with a name that is closest to some text, once it can be used. */
  control(name, beside) {
    const distance = (element) => (!element ? Infinity : element.innerText.includes(beside) ? element.innerText.length : distance(element.parentElement));
    const named = eyes.controls().filter((c) => eyes.name(c) === name && distance(c) < Infinity);
    const [control] = named.sort((a, b) => distance(a) - distance(b));
    if (!control || control.disabled || control.closest("[aria-busy]")) return undefined;
    control.scrollIntoView({ block: "center", behavior: "instant" });
    const box = control.getClientRects()[0];
    const hit = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
    return control.contains(hit) ? control : undefined;
  },
};
