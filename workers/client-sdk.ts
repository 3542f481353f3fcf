import { createRequire } from 'node:module';
import type * as sdk from '@temporalio/client';

// An import would have Node scan the SDK's source for the names that it exports, which delays every command by 50 ms.
export const {
  CancelledFailure,
  Client,
  Connection,
  isGrpcServiceError,
  TerminatedFailure,
  WorkflowFailedError,
  WorkflowNotFoundError,
} = createRequire(import.meta.url)('@temporalio/client') as typeof sdk;

export type Client = sdk.Client;
