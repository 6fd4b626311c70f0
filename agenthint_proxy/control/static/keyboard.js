// A long list is one Tab stop, and the arrow keys move within it.

const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };

export function moveWithArrows(container, selector, onMove) {
  container.addEventListener("keydown", (event) => {
    if (!(event.key in STEPS) || !event.target.matches(selector)) return;
    event.preventDefault();
    const items = [...container.querySelectorAll(selector)];
    const next =
      items[Math.max(0, Math.min(items.length - 1, items.indexOf(event.target) + STEPS[event.key]))];
    next.focus();
    onMove(next);
  });
}

// The key of the item that has focus, if that is inside the container.
export const focusedKey = (container) =>
  container?.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;

// The item at which Tab stops: the focused one, else the chosen one, else the first.
export const tabStop = (container, keys, chosen) =>
  [focusedKey(container), chosen, keys[0]].find((key) => keys.includes(key));
