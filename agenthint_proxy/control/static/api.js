// Asks the control API, again and again.

const GIVE_UP_MS = 30e3;
const REST_PER_WAIT = 2; // a slow proxy is asked less often

export class Refused extends Error {
  constructor(status) {
    super(`HTTP ${status}`);
    this.status = status;
  }
}

export async function get(path, query, signal = new AbortController().signal) {
  // From the origin, because fetch refuses a URL that inherits a password from the address bar.
  const url = `${location.origin}/agenthint${path}?${new URLSearchParams(query)}`;
  const reply = await fetch(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(GIVE_UP_MS)]) });
  if (!reply.ok) throw new Refused(reply.status);
  return reply.json();
}

// Keeps one document up to date, with one request at a time, while the page is visible.
export class Feed {
  error = null;
  answeredAt = null;
  #askedAt = null;
  #request = null;
  #timer = null;

  constructor({ everyMs, load, onAnswer, onError }) {
    Object.assign(this, { everyMs, load, onAnswer, onError });
    document.addEventListener(
      "visibilitychange",
      () => document.hidden || this.isLockedOut || this.refresh(),
    );
  }

  get waitedMs() {
    return this.#askedAt == null ? 0 : Date.now() - this.#askedAt;
  }

  // Asking again would bring up the browser's password prompt every second.
  get isLockedOut() {
    return this.error?.status === 401;
  }

  // Asks at once, and drops the answer to any earlier question.
  async refresh() {
    clearTimeout(this.#timer);
    this.#request?.abort();
    const { signal } = (this.#request = new AbortController());
    this.#askedAt ??= Date.now();
    const [answer, error] = await this.load(signal).then(
      (answer) => [answer, null],
      (error) => [null, error],
    );
    if (signal.aborted) return;
    this.error = error;
    const rest = error
      ? this.everyMs
      : Math.max(this.everyMs, REST_PER_WAIT * Math.min(this.waitedMs, 5 * this.everyMs));
    this.#askedAt = null;
    if (!this.isLockedOut) this.#timer = setTimeout(() => document.hidden || this.refresh(), rest);
    if (error) return this.onError?.(error);
    this.answeredAt = Date.now();
    this.onAnswer(answer);
  }
}
