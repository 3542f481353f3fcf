import { ActivityCancellationType, type ActivityOptions } from '@temporalio/workflow';

const common = {
  // Every wait inside an activity is bounded, and heartbeats find a dead worker, so this need not be tight.
  startToCloseTimeout: '30 days',
  heartbeatTimeout: '15 seconds',
  // So that a cancelled run has really stopped reading when its workflow closes.
  cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
} satisfies ActivityOptions;

/** For a run's first step, where an error more likely means a wrong setting than an outage. */
export const brief: ActivityOptions = { ...common, retry: { initialInterval: 500, maximumAttempts: 3 } };

/** Rides out about a quarter of an hour of outage. */
export const patient: ActivityOptions = {
  ...common,
  retry: { initialInterval: '1 second', maximumInterval: '30 seconds', maximumAttempts: 35 },
};
