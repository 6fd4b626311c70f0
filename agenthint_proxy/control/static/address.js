// The chosen session is in the address, after the #, so that a link leads to it.

const CALL = /\?call=([\w-]+)$/;

export const linkTo = (id, call) => `#${encodeURIComponent(id)}${call ? `?call=${call}` : ""}`;

// It is taken out of the address, so that the call opens once, and the same link works again.
export function takeLinkedCall() {
  const call = CALL.exec(location.hash)?.[1];
  if (call) history.replaceState(null, "", location.hash.replace(CALL, ""));
  return call;
}

export function chosenId() {
  const typed = location.hash.slice(1).replace(CALL, "");
  try {
    return decodeURIComponent(typed);
  } catch {
    return typed; // a % that escapes nothing, as in #100%
  }
}

export const chooseByDefault = (id) => history.replaceState(null, "", linkTo(id));
