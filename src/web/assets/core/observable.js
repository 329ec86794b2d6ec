// Holds a value outside any component, and redraws the components that show it.

import { useEffect, useState } from "../vendor/hooks.js";

/**
 * @template T
 * @param {T} value
 */
export function observable(value) {
  /** @type {Set<() => void>} */
  const watchers = new Set();
  return {
    get: () => value,
    /** @param {T} next */
    set(next) {
      value = next;
      for (const watcher of watchers) watcher();
    },
    /** Calls `watcher` at each change, until the returned function is called. @param {() => void} watcher */
    watch(watcher) {
      watchers.add(watcher);
      return () => void watchers.delete(watcher);
    },
  };
}

/**
 * Returns the current value, and redraws the calling component when it changes.
 * @template T
 * @param {ReturnType<typeof observable<T>>} source
 */
export function useObserved(source) {
  const [, setShown] = useState(source.get);
  useEffect(() => {
    setShown(source.get);
    return source.watch(() => setShown(source.get));
  }, [source]);
  return source.get();
}
