import { parseHttpUrl } from "../address.ts";
import type { Env } from "../config.ts";
import { findPlanByUrl, getBasePath, hasHostPlaceholder, resolveUrlVariable } from "./plans.ts";
import type { Plan, Provider } from "./provider.ts";

export interface PlanChoice {
  readonly title: string;
  /** The base URL. If `template` is set, this is the previously configured URL, or empty. */
  readonly url: string;
  /** The plan, if its host contains a placeholder that the user must fill in. */
  readonly template?: Plan;
  readonly isCurrent: boolean;
}

const REGION_SUFFIX_PATTERN = / \([^()]*\)$/;

/** Joins the names of `plans`, as in "Pay as you go or Token Plan (China)". */
const joinPlanNames = (plans: ReadonlyArray<Plan>): string =>
  plans
    .map(({ name }, index) => (index < plans.length - 1 ? name.replace(REGION_SUFFIX_PATTERN, "") : name))
    .join(" or ");

/** Returns the URL to which the provider's API key is currently sent. */
export const getCurrentProviderUrl = (provider: Provider, env: Env): string | undefined =>
  env[resolveUrlVariable(provider, env)] ?? provider.plans[0]?.baseUrl;

/**
 * Returns one choice per base URL, because the API key distinguishes plans that share a URL. A configured gateway URL
 * is appended as the last choice.
 */
export const listPlanChoices = (provider: Provider, env: Env): PlanChoice[] => {
  const configuredUrl = getCurrentProviderUrl(provider, env) ?? "";
  const url = parseHttpUrl(configuredUrl);
  const currentPlan = url && findPlanByUrl(provider, url);
  const choices = [...new Set(provider.plans.map(({ baseUrl }) => baseUrl))].map((baseUrl): PlanChoice => {
    const plans = provider.plans.filter((plan) => plan.baseUrl === baseUrl);
    const template = plans.find(hasHostPlaceholder);
    const isCurrent = currentPlan?.baseUrl === baseUrl;
    return {
      title: joinPlanNames(plans),
      url: isCurrent ? configuredUrl : template ? "" : baseUrl,
      template,
      isCurrent,
    };
  });
  if (url === undefined || currentPlan) return choices;
  return [...choices, { title: `Keep ${url.origin}${getBasePath(url)}`, url: configuredUrl, isCurrent: true }];
};

/**
 * Returns the variable to write for `url`, or none if it is already in effect. The default URL is therefore stored only
 * to replace another.
 */
export const buildUrlUpdate = (provider: Provider, env: Env, url: string): Record<string, string> =>
  url === getCurrentProviderUrl(provider, env) ? {} : { [resolveUrlVariable(provider, env)]: url };
