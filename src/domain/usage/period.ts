// Local calendar days, and the values of `usage --since` and `--until`.

const HOUR_MS = 3600_000;

/** A range of timestamps that includes `start` and excludes `end`. Either may be infinite. */
export interface Period {
  readonly start: number;
  readonly end: number;
}

/**
 * Returns local midnight `dayOffset` days after the day of `time`. Uses `Date`, because `Temporal` ignores a POSIX `TZ`
 * such as `UTC+3`.
 */
export const getStartOfDay = (time: number, dayOffset = 0): number => {
  const date = new Date(time);
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() + dayOffset).getTime();
};

export const formatLocalDate = (time: number): string => {
  const date = new Date(time);
  return [date.getFullYear(), date.getMonth() + 1, date.getDate()]
    .map((part) => String(part).padStart(2, "0"))
    .join("-");
};

const parseDay = (text: string, now: number): number | undefined => {
  if (text === "today" || text === "yesterday") return getStartOfDay(now, text === "today" ? 0 : -1);
  const start = new Date(`${text}T00:00`).getTime();
  return !Number.isNaN(start) && formatLocalDate(start) === text ? start : undefined;
};

/**
 * Parses `input` as the `bound` of a period. A named day is included at either bound. A duration is the same instant
 * at either bound: `24h` is 24 hours before `now`, and `7d` is the start of today and the previous six days.
 */
export const parsePeriodBound = (input: string, bound: keyof Period, now: number): number | undefined => {
  const text = input.trim().toLowerCase();
  const [, count, unit] = /^(\d{1,4})([dh])$/.exec(text) ?? [];
  if (Number(count) > 0) return unit === "h" ? now - Number(count) * HOUR_MS : getStartOfDay(now, 1 - Number(count));
  const day = parseDay(text, now);
  if (day === undefined) return undefined;
  if (bound === "end") return getStartOfDay(day, 1);
  return day <= now ? day : undefined;
};

export const isSingleDay = ({ start, end }: Period, now: number): boolean =>
  getStartOfDay(start) === getStartOfDay(Math.min(end - 1, now));

const formatBound = (time: number, bound: keyof Period): string =>
  time === getStartOfDay(time)
    ? formatLocalDate(bound === "end" ? time - 1 : time)
    : `${formatLocalDate(time)} ${new Date(time).toTimeString().slice(0, "00:00".length)}`;

/** Returns an empty string if both bounds are infinite. */
export const formatPeriod = ({ start, end }: Period, now: number): string => {
  if (start === getStartOfDay(now) && end > now) return "today";
  if (start === getStartOfDay(start) && end === getStartOfDay(start, 1)) return `on ${formatLocalDate(start)}`;
  return [
    ...(Number.isFinite(start) ? [`since ${formatBound(start, "start")}`] : []),
    ...(Number.isFinite(end) ? [`until ${formatBound(end, "end")}`] : []),
  ].join(" ");
};
